#pragma once

#include <optional>
#include <string>

#include "text/jinja/arguments.h"

// Python's conversions of a value to text: str, repr and json.dumps.
namespace braid::text::jinja {

// print appends str(value) to `out`, and to_string returns it as a string value.
void print(std::string& out, const Value& value);
Value to_string(const Value& value);
std::string repr(const Value& value);

struct JsonStyle {
  bool ascii_only = false;
  bool sort_keys = false;
  std::optional<Value> indent;
  Value item_separator = ", ";
  Value key_separator = ": ";
};

// json.dumps(value).
std::string to_json(const Value& value, const JsonStyle& style);

}  // namespace braid::text::jinja
