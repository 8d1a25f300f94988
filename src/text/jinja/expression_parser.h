#pragma once

#include <string_view>

#include "text/jinja/lexer.h"
#include "text/jinja/limits.h"
#include "text/jinja/syntax.h"

namespace braid::text::jinja {

// A recursive-descent parser for expressions, with Jinja's operator precedence.
class ExpressionParser {
 public:
  explicit ExpressionParser(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  int line() const { return peek().line; }

 protected:
  using Rule = Expression (ExpressionParser::*)();

  const Token& peek(size_t ahead = 0) const;
  const Token& next();

  // A word is a name or a symbol.
  bool at(std::string_view word, size_t ahead = 0) const;
  bool accept(std::string_view word);
  void expect(std::string_view word);
  std::string expect_name();
  [[noreturn]] void refuse(std::string_view wanted) const;

  Nesting nest() { return {depth_, kMaxSyntaxDepth}; }
  Expression node(Expression::Type type) const { return {type, line()}; }
  Expression constant(Value value) const;
  Expression wrap(Expression::Type type, Expression operand) const;

  // Parses one expression, or a tuple if there are commas.
  Expression parse_tuple(bool conditionals = true);
  Expression parse_expression();
  Expression parse_filter(Expression subject);

 private:
  Expression parse_or();
  Expression parse_and();
  Expression parse_logical(Expression::Type type, std::string_view word, Rule operand);
  Expression parse_not();
  Expression parse_binary(size_t level);
  Expression parse_unary();
  Expression parse_signed();
  Expression parse_primary();
  Expression parse_number();
  Expression parse_postfix(Expression object);
  Expression parse_subscript(Expression object);
  Expression parse_test(Expression subject);
  void parse_arguments(Expression& call);

  std::vector<Token> tokens_;
  size_t position_ = 0;
  int depth_ = 0;
};

}  // namespace braid::text::jinja
