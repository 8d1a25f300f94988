#pragma once

#include <optional>
#include <string>

#include "text/jinja/arguments.h"

// The ways in which Python turns a value into text.
namespace braid::text::jinja {

// str(value), appended or as a string value.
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
