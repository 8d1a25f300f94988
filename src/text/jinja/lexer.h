#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace braid::text::jinja {

struct Token {
  // The delimiters {{, }}, {% and %} are symbols.
  enum class Type { text, name, string, integer, real, symbol, end };

  Type type;
  std::string text;  // for a string literal, the value with its escapes resolved
  int line;
};

// Applies all whitespace control, with trim_blocks and lstrip_blocks on. The last token is an `end`.
std::vector<Token> tokenize(std::string_view source);

}  // namespace braid::text::jinja
