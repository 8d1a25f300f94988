#pragma once

#include "text/jinja/value.h"

// Python's binary operators, and Jinja's `~`.
namespace braid::text::jinja {

enum class Operator {
  add,
  subtract,
  multiply,
  divide,
  floor_divide,
  modulo,
  power,
  concatenate,
  equal,
  not_equal,
  less,
  less_equal,
  greater,
  greater_equal,
  in,
  not_in,
};

Value operate(Operator op, const Value& left, const Value& right);

Value negate(const Value& number);
bool less(const Value& left, const Value& right);

}  // namespace braid::text::jinja
