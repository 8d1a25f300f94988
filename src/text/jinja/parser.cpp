#include "text/jinja/parser.h"

#include <algorithm>
#include <initializer_list>

#include "text/jinja/error.h"
#include "text/jinja/expression_parser.h"

namespace braid::text::jinja {
namespace {

using Type = Statement::Type;

bool uses_variable(const Body& body, std::string_view name);

bool uses_variable(const Expression& expression, std::string_view name) {
  if (expression.type == Expression::Type::variable) return expression.text == name;
  return uses_variable(expression.body, name) ||
         std::ranges::any_of(expression.operands,
                             [&](const Expression& operand) { return uses_variable(operand, name); });
}

bool uses_variable(const Body& body, std::string_view name) {
  const auto uses_name = [&](const auto& part) { return uses_variable(part, name); };
  return std::ranges::any_of(body, [&](const Statement& statement) {
    return std::ranges::any_of(statement.operands, uses_name) || std::ranges::any_of(statement.bodies, uses_name);
  });
}

class Parser : public ExpressionParser {
 public:
  using ExpressionParser::ExpressionParser;

  // Parses statements up to the name of one of the `closers` or, if there are none, to the end of the template.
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

  // Parses the end of a block's opening tag, and then the block's body.
  Body parse_block(std::initializer_list<std::string_view> closers) {
    accept(":");
    expect("%}");
    return parse_body(closers);
  }

  // Parses a block that `break` and `continue` cannot leave.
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
    if (accept("with")) return parse_with();
    if (accept("macro")) return parse_macro();
    if (accept("call")) return output(parse_call());
    if (accept("print")) return output(parse_expression());
    if (accept("filter")) return output(parse_capture("endfilter", true));
    if (accept("generation")) return output(parse_capture("endgeneration", false));
    if (at("break") || at("continue")) {
      if (!in_loop_) throw Error("'{}' is not directly inside a loop", peek().text);
      const bool is_break = next().text == "break";
      return {.type = is_break ? Type::loop_break : Type::loop_continue, .line = line()};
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
    loop.is_recursive = accept("recursive");
    const bool was_in_loop = std::exchange(in_loop_, true);
    loop.bodies.push_back(parse_block({"else", "endfor"}));
    in_loop_ = was_in_loop && !loop.is_recursive;
    loop.bodies.push_back(parse_else("endfor"));
    in_loop_ = was_in_loop;
    return loop;
  }

  Statement parse_set() {
    Statement assignment{Type::assignment, line()};
    assignment.operands.push_back(parse_targets());
    if (accept("=")) {
      assignment.operands.push_back(parse_tuple());
    } else {
      const bool filtered = accept("|");
      assignment.operands.push_back(parse_capture("endset", filtered));
    }
    return assignment;
  }

  Statement parse_with() {
    Statement with{Type::with, line()};
    while (!at("%}")) {
      if (!with.operands.empty()) expect(",");
      with.operands.push_back(parse_targets());
      expect("=");
      with.operands.push_back(parse_expression());
    }
    with.bodies.push_back(parse_block({"endwith"}));
    next();
    return with;
  }

  Statement parse_macro() {
    Statement macro{Type::macro, line()};
    macro.operands.push_back(parse_variable());
    parse_parameters(macro);
    parse_macro_body(macro, "endmacro");
    return macro;
  }

  // The body of a `call` block becomes a macro, which the callee receives as its argument `caller`.
  Expression parse_call() {
    Statement macro{Type::macro, line()};
    macro.operands.push_back({.type = Expression::Type::variable, .line = line(), .text = "caller"});
    if (at("(")) parse_parameters(macro);
    Expression call = parse_expression();
    if (call.type != Expression::Type::call) refuse("a call");
    parse_macro_body(macro, "endcall");
    Expression caller = node(Expression::Type::caller);
    caller.body.push_back(std::move(macro));
    call.operands.push_back(wrap(Expression::Type::keyword, std::move(caller)));
    call.operands.back().text = "caller";
    return call;
  }

  void parse_parameters(Statement& macro) {
    expect("(");
    while (!at(")")) {
      std::string name = expect_name();
      macro.operands.push_back(
          wrap(Expression::Type::keyword, accept("=") ? parse_expression() : constant(Undefined{})));
      macro.operands.back().text = std::move(name);
      if (!accept(",")) break;
    }
    expect(")");
  }

  void parse_macro_body(Statement& macro, std::string_view closer) {
    const Body& body = macro.bodies.emplace_back(parse_closed_block(closer));
    const auto takes = [&](std::string_view name) {
      const auto declares = [&](const Expression& parameter) { return parameter.text == name; };
      return std::none_of(macro.operands.begin() + 1, macro.operands.end(), declares) && uses_variable(body, name);
    };
    macro.takes_varargs = takes("varargs");
    macro.takes_kwargs = takes("kwargs");
    macro.takes_caller = takes("caller");
  }

  // Parses a block whose output becomes a value. Its filters come before it in the source.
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
    Expression attribute = wrap(Expression::Type::attribute, std::move(variable));
    attribute.text = expect_name();
    return attribute;
  }

  Expression parse_targets() {
    Expression first = parse_target();
    if (!at(",")) return first;
    Expression tuple = wrap(Expression::Type::tuple, std::move(first));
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

}  // namespace braid::text::jinja
