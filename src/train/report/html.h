#pragma once

#include <string>

#include "base/json.h"

namespace braid::train::html {

// Escapes text for use inside an element or a quoted attribute.
inline std::string escape(std::string_view text) {
  std::string safe;
  for (const char c : text) {
    const bool is_markup = c == '<' || c == '>' || c == '&' || c == '"' || c == '\'';
    safe += is_markup ? fmt::format("&#{};", static_cast<int>(c)) : std::string(1, c);
  }
  return safe;
}

// Returns escaped text: a string as it is, null as nothing, and any other value as JSON.
inline std::string text_of(const Json& value) {
  if (value.is_null()) return "";
  return escape(value.is_string() ? value.get<std::string>() : to_line(value));
}

// The style sheet defines eight colours.
inline std::string colour_class(size_t run) {
  return fmt::format("run{}", run % 8);
}

}  // namespace braid::train::html
