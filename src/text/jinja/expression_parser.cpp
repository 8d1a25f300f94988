#include "text/jinja/expression_parser.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "text/jinja/error.h"

namespace braid::text::jinja {
namespace {

using Type = Expression::Type;

struct BinaryOperator {
  size_t level;  // higher binds tighter
  std::string_view word;
  Operator op;
};

constexpr size_t kComparisonLevel = 0;
constexpr size_t kTightestLevel = 4;
constexpr auto kBinaryOperators = std::to_array<BinaryOperator>({
    {0, "==", Operator::equal},
    {0, "!=", Operator::not_equal},
    {0, "<", Operator::less},
    {0, "<=", Operator::less_equal},
    {0, ">", Operator::greater},
    {0, ">=", Operator::greater_equal},
    {0, "in", Operator::in},
    {0, "not", Operator::not_in},
    {1, "+", Operator::add},
    {1, "-", Operator::subtract},
    {2, "~", Operator::concatenate},
    {3, "*", Operator::multiply},
    {3, "/", Operator::divide},
    {3, "//", Operator::floor_divide},
    {3, "%", Operator::modulo},
    {4, "**", Operator::power},
});

template <typename Number>
Number to_number(const std::string& digits) {
  Number number{};
  if (std::from_chars(digits.data(), digits.data() + digits.size(), number).ec != std::errc()) {
    throw Error("the number {:.80} does not fit in 64 bits", digits);
  }
  return number;
}

}  // namespace

const Token& ExpressionParser::peek(size_t ahead) const {
  return tokens_[std::min(position_ + ahead, tokens_.size() - 1)];
}

const Token& ExpressionParser::next() {
  const Token& token = peek();
  ++position_;
  return token;
}

bool ExpressionParser::at(std::string_view word, size_t ahead) const {
  const Token& token = peek(ahead);
  return (token.type == Token::Type::name || token.type == Token::Type::symbol) && token.text == word;
}

bool ExpressionParser::accept(std::string_view word) {
  if (!at(word)) return false;
  ++position_;
  return true;
}

void ExpressionParser::expect(std::string_view word) {
  if (!accept(word)) refuse(fmt::format("'{}'", word));
}

std::string ExpressionParser::expect_name() {
  if (peek().type != Token::Type::name) refuse("a name");
  return next().text;
}

void ExpressionParser::refuse(std::string_view wanted) const {
  if (peek().type == Token::Type::end) throw Error("expected {}, found the end of the template", wanted);
  throw Error("expected {}, found '{:.40}'", wanted, peek().text);
}

Expression ExpressionParser::constant(Value value) const {
  return {.type = Type::constant, .line = line(), .constant = std::move(value)};
}

Expression ExpressionParser::wrap(Type type, Expression operand) const {
  Expression outer = node(type);
  outer.operands.push_back(std::move(operand));
  return outer;
}

Expression ExpressionParser::parse_tuple(bool conditionals) {
  const auto parse_element = [&] { return conditionals ? parse_expression() : parse_or(); };
  Expression first = parse_element();
  if (!at(",")) return first;
  Expression tuple = wrap(Type::tuple, std::move(first));
  while (accept(",") && !at(")") && !at("}}") && !at("%}")) tuple.operands.push_back(parse_element());
  return tuple;
}

Expression ExpressionParser::parse_expression() {
  Nesting nesting = nest();
  Expression value = parse_or();
  while (accept("if")) {
    nesting.deepen();
    value = wrap(Type::conditional, std::move(value));
    value.operands.push_back(parse_or());
    value.operands.push_back(accept("else") ? parse_expression() : constant(Undefined{}));
  }
  return value;
}

Expression ExpressionParser::parse_or() {
  return parse_logical(Type::logical_or, "or", &ExpressionParser::parse_and);
}

Expression ExpressionParser::parse_and() {
  return parse_logical(Type::logical_and, "and", &ExpressionParser::parse_not);
}

Expression ExpressionParser::parse_logical(Type type, std::string_view word, Rule operand) {
  Expression first = (this->*operand)();
  if (!at(word)) return first;
  Expression chain = wrap(type, std::move(first));
  while (accept(word)) chain.operands.push_back((this->*operand)());
  return chain;
}

Expression ExpressionParser::parse_not() {
  if (!accept("not")) return parse_binary(kComparisonLevel);
  const Nesting nesting = nest();
  return wrap(Type::logical_not, parse_not());
}

// A chain of operators with the same precedence becomes one node, so a long sum is not a deep tree.
Expression ExpressionParser::parse_binary(size_t level) {
  Expression chain = node(level == kComparisonLevel ? Type::comparison : Type::arithmetic);
  while (true) {
    chain.operands.push_back(level == kTightestLevel ? parse_unary() : parse_binary(level + 1));
    const auto match = std::ranges::find_if(kBinaryOperators, [&](const BinaryOperator& candidate) {
      return candidate.level == level && at(candidate.word);
    });
    if (match == kBinaryOperators.end()) break;
    next();
    if (match->op == Operator::not_in) expect("in");
    chain.operators.push_back(match->op);
  }
  return std::move(chain.operators.empty() ? chain.operands[0] : chain);
}

Expression ExpressionParser::parse_unary() {
  Expression value = parse_signed();
  for (Nesting nesting = nest(); at("|") || at("is"); nesting.deepen()) {
    const bool is_filter = next().text == "|";
    value = is_filter ? parse_filter(std::move(value)) : parse_test(std::move(value));
  }
  return value;
}

Expression ExpressionParser::parse_signed() {
  if (!at("-") && !at("+")) return parse_postfix(parse_primary());
  const Nesting nesting = nest();
  const bool negative = next().text == "-";
  Expression negated = wrap(Type::negation, parse_signed());
  return negative ? std::move(negated) : wrap(Type::negation, std::move(negated));
}

Expression ExpressionParser::parse_primary() {
  if (accept("true") || accept("True")) return constant(true);
  if (accept("false") || accept("False")) return constant(false);
  if (accept("none") || accept("None")) return constant(None{});
  if (peek().type == Token::Type::integer || peek().type == Token::Type::real) return parse_number();

  Expression value = node(Type::variable);
  if (peek().type == Token::Type::name) {
    value.text = next().text;
  } else if (peek().type == Token::Type::string) {
    value.type = Type::string;
    while (peek().type == Token::Type::string) value.text += next().text;
  } else if (accept("(")) {
    value = at(")") ? node(Type::tuple) : parse_tuple();
    expect(")");
  } else if (at("[") || at("{")) {
    value.type = next().text == "[" ? Type::list : Type::dict;
    const std::string_view closer = value.type == Type::list ? "]" : "}";
    while (!at(closer)) {
      value.operands.push_back(parse_expression());
      if (value.type == Type::dict) {
        expect(":");
        value.operands.push_back(parse_expression());
      }
      if (!accept(",")) break;
    }
    expect(closer);
  } else {
    refuse("an expression");
  }
  return value;
}

Expression ExpressionParser::parse_number() {
  const Token& token = next();
  if (token.type == Token::Type::real) return constant(to_number<double>(token.text));
  return constant(to_number<int64_t>(token.text));
}

Expression ExpressionParser::parse_postfix(Expression object) {
  for (Nesting nesting = nest();; nesting.deepen()) {
    if (accept("[")) {
      object = parse_subscript(std::move(object));
    } else if (at("(")) {
      object = wrap(Type::call, std::move(object));
      parse_arguments(object);
    } else if (!accept(".")) {
      return object;
    } else if (peek().type == Token::Type::integer) {
      object = wrap(Type::item, std::move(object));
      object.operands.push_back(parse_number());
    } else {
      object = wrap(Type::attribute, std::move(object));
      object.text = expect_name();
    }
  }
}

Expression ExpressionParser::parse_subscript(Expression object) {
  const auto parse_bound = [&] { return at(":") || at("]") ? constant(None{}) : parse_expression(); };
  Expression access = wrap(Type::item, std::move(object));
  access.operands.push_back(parse_bound());
  if (accept(":")) {
    access.type = Type::slice;
    access.operands.push_back(parse_bound());
    access.operands.push_back(accept(":") ? parse_bound() : constant(None{}));
  }
  expect("]");
  return access;
}

Expression ExpressionParser::parse_filter(Expression subject) {
  Expression filter = wrap(Type::filter, std::move(subject));
  filter.text = expect_name();
  if (at("(")) parse_arguments(filter);
  return filter;
}

Expression ExpressionParser::parse_test(Expression subject) {
  const bool negated = accept("not");
  Expression test = wrap(Type::test, std::move(subject));
  test.text = expect_name();
  // A single argument needs no parentheses, as in `is divisibleby 3`.
  const bool starts_value = peek().type != Token::Type::symbol || at("[") || at("{");
  if (at("(")) {
    parse_arguments(test);
  } else if (starts_value && !at("else") && !at("or") && !at("and")) {
    test.operands.push_back(parse_postfix(parse_primary()));
  }
  return negated ? wrap(Type::logical_not, std::move(test)) : std::move(test);
}

void ExpressionParser::parse_arguments(Expression& call) {
  expect("(");
  while (!at(")")) {
    const bool spread = at("*") || at("**");
    if (spread || at("=", 1)) {
      std::string name = spread ? next().text : expect_name();
      if (!spread) expect("=");
      call.operands.push_back(wrap(spread ? Type::spread : Type::keyword, parse_expression()));
      call.operands.back().text = std::move(name);
    } else {
      call.operands.push_back(parse_expression());
    }
    if (!accept(",")) break;
  }
  expect(")");
}

}  // namespace braid::text::jinja
