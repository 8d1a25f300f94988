#pragma once

#include <string>
#include <vector>

#include "text/jinja/operators.h"
#include "text/jinja/value.h"

// The syntax tree. The comment beside each node type lists its operands, in order.
namespace braid::text::jinja {

struct Statement;
using Body = std::vector<Statement>;

struct Expression {
  enum class Type {
    constant,     // `constant`
    string,       // `text`
    variable,     // `text`
    list,         // items...
    tuple,        // items...
    dict,         // key, value, key, value...
    attribute,    // object; `text`
    item,         // object, key
    slice,        // object, start, stop, step
    call,         // function, arguments...
    filter,       // subject, arguments...; `text`
    test,         // subject, arguments...; `text`
    keyword,      // value; `text`. An argument passed by name
    spread,       // value; `text` is * or **. A list or dict of arguments
    negation,     // number
    logical_not,  // value
    logical_and,  // values...
    logical_or,   // values...
    arithmetic,   // values..., with `operators` between them
    comparison,   // values..., with `operators` between them
    conditional,  // value, condition, alternative
    capture,      // `body`, whose output is the value
    caller,       // `body`, which is one macro: the block of a `call`
  };

  Type type;
  int line;
  std::vector<Expression> operands;
  std::string text;
  Value constant;
  std::vector<Operator> operators;
  Body body;
};

struct Statement {
  enum class Type {
    output,         // value
    assignment,     // target, value
    branch,         // conditions...; a body for each, then one for `else`
    loop,           // target, items, condition; the body, then one for `else`
    with,           // target, value, target, value...; the body
    macro,          // name, a keyword for each parameter and its default...; the body
    loop_break,     //
    loop_continue,  //
  };

  Type type;
  int line;
  std::vector<Expression> operands;
  std::vector<Body> bodies;
  bool is_recursive = false;  // for loops only
  // A macro accepts varargs, kwargs and caller only if its body uses them.
  bool takes_varargs = false;
  bool takes_kwargs = false;
  bool takes_caller = false;
};

}  // namespace braid::text::jinja
