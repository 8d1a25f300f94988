#include "text/jinja/parser.h"

#include <algorithm>
#include <initializer_list>

#include "text/jinja/error.h"
#include "text/jinja/expression_parser.h"

namespace braid::jinja {
namespace {

using Type = Statement::Type;

class Parser : public ExpressionParser {
 public:
  using ExpressionParser::ExpressionParser;

  // Reads up to the name of one of the `closers`, or with none to the end of the template.
  Body parse_body(std::initializer_list<std::string_view> closers) {
    const Nesting nesting = nest();
    Body body;
    while (peek().type != Token::Type::end) {
      if (peek().type == Token::Type::text) {
        Expression text = node(Expression::Type::string);
        text.text = next().text;
        body.push_back(output(std::move(text)));
      } else if (accept("{{")) {
        body.push_back(output(parse_tuple()));
        expect("}}");
      } else {
        expect("{%");
        if (std::ranges::any_of(closers, [&](std::string_view closer) { return at(closer); })) return body;
        body.push_back(parse_tag());
        expect("%}");
      }
    }
    if (closers.size() > 0) refuse(fmt::format("'{}'", *std::rbegin(closers)));
    return body;
  }

 private:
  static Statement output(Expression value) {
    Statement statement{Type::output, value.line};
    statement.operands.push_back(std::move(value));
    return statement;
  }

  // What follows a tag that opens a block.
  Body parse_block(std::initializer_list<std::string_view> closers) {
    accept(":");
    expect("%}");
    return parse_body(closers);
  }

  // A block that `break` and `continue` cannot leave.
  Body parse_closed_block(std::string_view closer) {
    const bool was_in_loop = std::exchange(in_loop_, false);
    Body body = parse_block({closer});
    in_loop_ = was_in_loop;
    next();
    return body;
  }

  Body parse_else(std::string_view closer) {
    Body body = accept("else") ? parse_block({closer}) : Body{};
    next();
    return body;
  }

  Statement parse_tag() {
    if (accept("if")) return parse_if();
    if (accept("for")) return parse_for();
    if (accept("set")) return parse_set();
    if (accept("macro")) return parse_macro();
    if (accept("filter")) return output(parse_capture("endfilter", true));
    if (accept("generation")) return output(parse_capture("endgeneration", false));
    if (at("break") || at("continue")) {
      if (!in_loop_) throw Error("'{}' is not directly inside a loop", peek().text);
      return {next().text == "break" ? Type::loop_break : Type::loop_continue, line()};
    }
    const std::string name = expect_name();
    if (name.starts_with("end") || name == "else" || name == "elif") throw Error("unexpected '{:.80}'", name);
    throw Error("the tag '{:.80}' is not supported", name);
  }

  Statement parse_if() {
    Statement branch{Type::branch, line()};
    do {
      branch.operands.push_back(parse_tuple(false));
      branch.bodies.push_back(parse_block({"elif", "else", "endif"}));
    } while (accept("elif"));
    branch.bodies.push_back(parse_else("endif"));
    return branch;
  }

  Statement parse_for() {
    Statement loop{Type::loop, line()};
    loop.operands.push_back(parse_targets());
    expect("in");
    loop.operands.push_back(parse_tuple(false));
    loop.operands.push_back(accept("if") ? parse_expression() : constant(true));
    if (at("recursive")) throw Error("recursive loops are not supported");
    const bool was_in_loop = std::exchange(in_loop_, true);
    loop.bodies.push_back(parse_block({"else", "endfor"}));
    in_loop_ = was_in_loop;
    loop.bodies.push_back(parse_else("endfor"));
    return loop;
  }

  Statement parse_set() {
    Statement assignment{Type::assignment, line()};
    assignment.operands.push_back(parse_targets());
    assignment.operands.push_back(accept("=") ? parse_tuple() : parse_capture("endset", accept("|")));
    return assignment;
  }

  Statement parse_macro() {
    Statement macro{Type::macro, line()};
    macro.operands.push_back(parse_variable());
    expect("(");
    while (!at(")")) {
      std::string name = expect_name();
      macro.operands.push_back(
          around(Expression::Type::keyword, accept("=") ? parse_expression() : constant(Undefined{})));
      macro.operands.back().text = std::move(name);
      if (!accept(",")) break;
    }
    expect(")");
    macro.bodies.push_back(parse_closed_block("endmacro"));
    return macro;
  }

  // The filters stand before the block that they apply to.
  Expression parse_capture(std::string_view closer, bool filtered) {
    Expression value = node(Expression::Type::capture);
    for (Nesting nesting = nest(); filtered; nesting.deepen()) {
      value = parse_filter(std::move(value));
      filtered = accept("|");
    }
    Expression* capture = &value;
    while (capture->type == Expression::Type::filter) capture = capture->operands.data();
    capture->body = parse_closed_block(closer);
    return value;
  }

  Expression parse_variable() { return {.type = Expression::Type::variable, .line = line(), .text = expect_name()}; }

  Expression parse_target() {
    if (accept("(")) {
      const Nesting nesting = nest();
      Expression targets = parse_targets();
      expect(")");
      return targets;
    }
    Expression variable = parse_variable();
    if (!accept(".")) return variable;
    Expression attribute = around(Expression::Type::attribute, std::move(variable));
    attribute.text = expect_name();
    return attribute;
  }

  Expression parse_targets() {
    Expression first = parse_target();
    if (!at(",")) return first;
    Expression tuple = around(Expression::Type::tuple, std::move(first));
    while (accept(",") && !at(")")) tuple.operands.push_back(parse_target());
    return tuple;
  }

  bool in_loop_ = false;
};

}  // namespace

Body parse(std::string_view source) {
  Parser parser(tokenize(source));
  try {
    return parser.parse_body({});
  } catch (Error& error) {
    error.line = parser.line();
    throw;
  }
}

}  // namespace braid::jinja
