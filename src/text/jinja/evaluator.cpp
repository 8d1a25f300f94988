#include "text/jinja/evaluator.h"

#include <algorithm>
#include <forward_list>
#include <span>

#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/error.h"
#include "text/jinja/limits.h"
#include "text/jinja/printing.h"

namespace braid::text::jinja {
namespace {

// A variable scope. The template, each loop iteration, each macro call and each captured block has one. An `if` does
// not.
struct Scope {
  Scope* parent;
  std::vector<std::pair<std::string_view, Value>> variables;
  // A macro can escape its scope through a namespace. It keeps a weak pointer to this, to detect that the scope has
  // ended.
  std::shared_ptr<Scope*> anchor;

  Value* find(std::string_view name) {
    Budget::spend_bytes(variables.size() * (2 + name.size() / 8));
    for (auto& [candidate, value] : variables) {
      if (candidate == name) return &value;
    }
    return nullptr;
  }

  void set(std::string_view name, Value value) {
    if (Value* existing = find(name)) {
      *existing = std::move(value);
    } else {
      variables.emplace_back(name, std::move(value));
    }
  }
};

enum class Flow { next, loop_break, loop_continue };

class Evaluator {
 public:
  explicit Evaluator(bool is_strict) : is_strict_(is_strict) {}

  std::string render(const Body& body, Scope& scope) {
    std::string out;
    run(body, scope, out);
    return out;
  }

 private:
  bool is_strict_;

  // Runs `work` for one syntax node: spends one step of the budget, and adds the node's line to an error that has none.
  template <typename Work>
  auto visit(int line, const Work& work) {
    try {
      const Nesting nesting(depth_, kMaxEvaluationDepth);
      Budget::spend(1);
      return work();
    } catch (Error& error) {
      if (error.line == 0) error.line = line;
      throw;
    }
  }

  Flow run(const Body& body, Scope& scope, std::string& out) {
    for (const Statement& statement : body) {
      const Flow flow = visit(statement.line, [&] { return execute(statement, scope, out); });
      if (flow != Flow::next) return flow;
    }
    return Flow::next;
  }

  Flow execute(const Statement& statement, Scope& scope, std::string& out) {
    const std::vector<Expression>& operands = statement.operands;
    switch (statement.type) {
      case Statement::Type::output: {
        const Value value = evaluate(operands[0], scope);
        if (is_strict_) value.refuse_undefined_name();
        print(out, value);
        break;
      }
      case Statement::Type::assignment:
        bind(operands[0], evaluate(operands[1], scope), scope);
        break;
      case Statement::Type::macro:
        scope.set(operands[0].text, make_macro(statement, scope));
        break;
      case Statement::Type::branch: {
        size_t taken = 0;
        while (taken < operands.size() && !evaluate(operands[taken], scope).truthy()) ++taken;
        return run(statement.bodies[taken], scope, out);
      }
      case Statement::Type::loop:
        return run_loop(statement, evaluate(operands[1], scope), 0, scope, out);
      case Statement::Type::with: {
        Scope inner{&scope};
        for (size_t i = 0; i < operands.size(); i += 2) bind(operands[i], evaluate(operands[i + 1], scope), inner);
        return run(statement.bodies[0], inner, out);
      }
      case Statement::Type::loop_break:
        return Flow::loop_break;
      case Statement::Type::loop_continue:
        return Flow::loop_continue;
    }
    return Flow::next;
  }

  Flow run_loop(const Statement& statement, const Value& items, int depth, Scope& scope, std::string& out) {
    const Expression& target = statement.operands[0];
    const Expression& condition = statement.operands[2];
    Items candidates = items.iterate();
    // The Loop is kept until rendering ends, since it may escape through a namespace.
    Budget::spend_bytes(sizeof(Loop));
    Loop& loop = loops_.emplace_front(Loop{.depth = depth});
    if (statement.is_recursive) {
      loop.recurse = [&](const Value& inner_items) {
        std::string inner_out;
        run_loop(statement, inner_items, depth + 1, scope, inner_out);
        return inner_out;
      };
    }
    size_t tested = 0;
    if (condition.constant.truthy()) {
      loop.items.swap(candidates);
    } else {
      loop.fetch = [&] {
        if (tested == candidates.size()) return false;
        const Value& item = candidates[tested];
        ++tested;
        Scope condition_scope{&scope};
        bind(target, item, condition_scope);
        if (evaluate(condition, condition_scope).truthy()) loop.items.push_back(item);
        return true;
      };
    }

    // Jinja runs `else` unless some iteration reached the end of the body.
    bool completed = false;
    Scope iteration{&scope};
    for (size_t index = 0; loop.has(index); ++index) {
      loop.index = index;
      iteration.set("loop", &loop);
      bind(target, loop.items[index], iteration);
      const Flow flow = run(statement.bodies[0], iteration, out);
      iteration.variables.clear();
      completed = completed || flow == Flow::next;
      if (flow == Flow::loop_break) break;
    }
    loop.fetch = nullptr;
    loop.recurse = nullptr;
    return completed ? Flow::next : run(statement.bodies[1], iteration, out);
  }

  void bind(const Expression& target, const Value& value, Scope& scope) {
    if (target.type == Expression::Type::variable) return scope.set(target.text, value);
    if (target.type == Expression::Type::attribute) {
      return assign(evaluate(target.operands[0], scope).name_space().attributes, Value::borrow(target.text), value);
    }
    const Items items = value.iterate();
    if (items.size() != target.operands.size()) {
      throw Error("expected {} values to unpack, found {}", target.operands.size(), items.size());
    }
    for (size_t i = 0; i < items.size(); ++i) bind(target.operands[i], items[i], scope);
  }

  Value make_macro(const Statement& macro, Scope& scope) {
    if (!scope.anchor) scope.anchor = std::make_shared<Scope*>(&scope);
    const auto call = [this, &macro, defining_scope = std::weak_ptr(scope.anchor)](const Arguments& arguments) {
      if (defining_scope.expired()) throw Error("calling a macro outside the block that defines it is not supported");
      return call_macro(macro, **defining_scope.lock(), arguments);
    };
    return Function{call};
  }

  Value call_macro(const Statement& macro, Scope& defining_scope, const Arguments& arguments) {
    const auto parameters = std::span(macro.operands).subspan(1);
    Scope scope{&defining_scope};
    const Items& positional = arguments.positional;
    Entries named = arguments.named;
    const auto take_named = [&](std::string_view name) -> std::optional<Value> {
      const auto entry = std::ranges::find(named, Value::borrow(name), &Entries::value_type::first);
      if (entry == named.end()) return std::nullopt;
      Value value = std::move(entry->second);
      named.erase(entry);
      return value;
    };
    for (size_t i = 0; i < parameters.size(); ++i) {
      const std::optional<Value> given = i < positional.size() ? positional[i] : take_named(parameters[i].text);
      scope.set(parameters[i].text, given ? *given : evaluate(parameters[i], scope));
    }
    if (macro.takes_caller) scope.set("caller", take_named("caller").value_or(Undefined{{"caller"}}));
    Items varargs(positional.begin() + std::min(parameters.size(), positional.size()), positional.end());
    if ((!varargs.empty() && !macro.takes_varargs) || (!named.empty() && !macro.takes_kwargs))
      throw Error("the macro '{}' was given an argument that it does not declare", macro.operands[0].text);
    if (macro.takes_varargs) scope.set("varargs", {std::move(varargs), Sequence::Type::tuple});
    if (macro.takes_kwargs) scope.set("kwargs", std::move(named));
    return render(macro.bodies[0], scope);
  }

  Value evaluate(const Expression& expression, Scope& scope) {
    return visit(expression.line, [&] { return compute(expression, scope); });
  }

  Value compute(const Expression& expression, Scope& scope) {
    using Type = Expression::Type;
    const auto operand = [&](size_t index) { return evaluate(expression.operands[index], scope); };
    switch (expression.type) {
      case Type::constant:
        break;
      case Type::string:
        return Value::borrow(expression.text);
      case Type::variable:
        return resolve(expression.text, scope);
      case Type::list:
        return evaluate_all(expression, scope);
      case Type::tuple:
        return {evaluate_all(expression, scope), Sequence::Type::tuple};
      case Type::dict:
        return make_dict(evaluate_all(expression, scope));
      case Type::attribute:
        return get_attribute(operand(0), Value::borrow(expression.text));
      case Type::item: {
        const Value object = operand(0);
        return get_item(object, operand(1));
      }
      case Type::slice: {
        const Items parts = evaluate_all(expression, scope);
        return get_slice(parts[0], parts[1], parts[2], parts[3]);
      }
      case Type::call:
      case Type::filter:
      case Type::test:
        return invoke(expression, scope);
      case Type::keyword:
      case Type::spread:
        return operand(0);
      case Type::negation:
        return negate(operand(0));
      case Type::logical_not:
        return !operand(0).truthy();
      case Type::logical_and:
      case Type::logical_or:
        return short_circuit(expression, scope);
      case Type::arithmetic:
        return fold(expression, scope);
      case Type::comparison:
        return compare(expression, scope);
      case Type::conditional:
        return operand(operand(1).truthy() ? 0 : 2);
      case Type::capture: {
        Scope inner{&scope};
        return render(expression.body, inner);
      }
      case Type::caller:
        return make_macro(expression.body[0], scope);
    }
    return expression.constant;
  }

  Value resolve(std::string_view name, Scope& innermost) {
    for (Scope* scope = &innermost; scope; scope = scope->parent) {
      if (const Value* value = scope->find(name)) return *value;
    }
    return find_global(name, namespaces_).value_or(Undefined{{name}});
  }

  Items evaluate_all(const Expression& expression, Scope& scope) {
    Items values;
    for (const Expression& operand : expression.operands) values.push_back(evaluate(operand, scope));
    return values;
  }

  static Value make_dict(const Items& keys_and_values) {
    Entries entries;
    for (size_t i = 0; i < keys_and_values.size(); i += 2) assign(entries, keys_and_values[i], keys_and_values[i + 1]);
    return entries;
  }

  Arguments evaluate_arguments(const Expression& call, Scope& scope) {
    Arguments arguments{.callee = call.type == Expression::Type::call ? call.operands[0].text : call.text};
    for (const Expression& argument : std::span(call.operands).subspan(1)) {
      Value value = evaluate(argument, scope);
      if (argument.type == Expression::Type::keyword) {
        arguments.add_named(Value::borrow(argument.text), value);
      } else if (argument.type != Expression::Type::spread) {
        arguments.positional.push_back(std::move(value));
      } else if (argument.text == "*") {
        std::ranges::move(value.iterate(), std::back_inserter(arguments.positional));
      } else {
        for (const auto& [name, item] : value.entries()) arguments.add_named(name, item);
      }
    }
    return arguments;
  }

  Value invoke(const Expression& call, Scope& scope) {
    const Value subject = evaluate(call.operands[0], scope);
    const Arguments arguments = evaluate_arguments(call, scope);
    if (call.type == Expression::Type::filter) return apply_filter(call.text, subject, arguments);
    if (call.type == Expression::Type::test) return apply_test(call.text, subject, arguments);
    if (subject.is(Kind::undefined) && call.operands[0].type == Expression::Type::attribute) {
      throw Error("there is no method '{}', or it would change a list or dict, which the sandbox forbids",
                  call.operands[0].text);
    }
    if (!subject.is(Kind::loop)) return subject.function().call(arguments);
    if (!subject.loop().recurse) throw Error("only a running loop that is marked 'recursive' can be called");
    return subject.loop().recurse(arguments.only("iterable"));
  }

  Value short_circuit(const Expression& chain, Scope& scope) {
    Value value;
    for (const Expression& operand : chain.operands) {
      value = evaluate(operand, scope);
      if (value.truthy() == (chain.type == Expression::Type::logical_or)) break;
    }
    return value;
  }

  Value fold(const Expression& chain, Scope& scope) {
    Value value = evaluate(chain.operands[0], scope);
    for (size_t i = 0; i < chain.operators.size(); ++i) {
      value = operate(chain.operators[i], value, evaluate(chain.operands[i + 1], scope));
    }
    return value;
  }

  bool compare(const Expression& chain, Scope& scope) {
    Value left = evaluate(chain.operands[0], scope);
    for (size_t i = 0; i < chain.operators.size(); ++i) {
      Value right = evaluate(chain.operands[i + 1], scope);
      if (!operate(chain.operators[i], left, right).truthy()) return false;
      left = std::move(right);
    }
    return true;
  }

  int depth_ = 0;
  Namespaces namespaces_;
  std::forward_list<Loop> loops_;
};

}  // namespace

std::string render(const Body& body, const Entries& variables, bool is_strict) {
  const Budget budget;
  Scope scope{nullptr};
  for (const auto& [name, value] : variables) scope.set(name.text(), value);
  return Evaluator(is_strict).render(body, scope);
}

}  // namespace braid::text::jinja
