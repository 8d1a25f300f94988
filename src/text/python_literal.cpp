#include "text/python_literal.h"

#include <charconv>

#include "text/call_syntax.h"
#include "text/tokenizer/utf8.h"

namespace braid::text {
namespace {

std::optional<uint32_t> take_hex_digits(std::string_view& text, size_t digits) {
  uint32_t code = 0;
  const std::string_view hex = text.substr(0, digits);
  if (hex.size() < digits || std::from_chars(hex.data(), hex.data() + hex.size(), code, 16).ptr != hex.data() + digits)
    return std::nullopt;
  text.remove_prefix(digits);
  return code;
}

// Consumes the digits of a \x, \u or \U escape. JSON writes a character beyond U+FFFF as two \u escapes.
bool append_coded_character(std::string_view& text, size_t digits, std::string& value) {
  std::optional<uint32_t> code = take_hex_digits(text, digits);
  if (code >= 0xD800U && code < 0xDC00U && text.starts_with("\\u")) {
    text.remove_prefix(2);
    const std::optional<uint32_t> low = take_hex_digits(text, 4);
    if (!code || !low || *low < 0xDC00U || *low > 0xDFFFU) return false;
    code = 0x10000 + ((*code - 0xD800) << 10) + (*low - 0xDC00);
  }
  if (!code || *code > 0x10FFFF || (*code >= 0xD800 && *code <= 0xDFFF)) return false;
  tokenizer::append_character(value, static_cast<int32_t>(*code));
  return true;
}

// Consumes what follows a backslash. As in Python, an unknown escape keeps its backslash.
bool append_escaped(std::string_view& text, std::string& value) {
  constexpr std::string_view kLetters = "\\'\"/abfnrtv";
  constexpr std::string_view kMeanings = "\\'\"/\a\b\f\n\r\t\v";
  if (text.empty()) return false;
  const char letter = text.front();
  text.remove_prefix(1);
  if (const size_t width = std::string_view("xuU").find(letter); width != std::string_view::npos)
    return append_coded_character(text, size_t{2} << width, value);
  if (const size_t known = kLetters.find(letter); known != std::string_view::npos) {
    value += kMeanings[known];
  } else {
    value += {'\\', letter};
  }
  return true;
}

std::optional<Json> take_quoted(std::string_view& text) {
  const char quote = text.front();
  text.remove_prefix(1);
  std::string value;
  while (!text.empty()) {
    const char next = text.front();
    text.remove_prefix(1);
    if (next == quote) return Json(std::move(value));
    if (next != '\\') {
      value += next;
    } else if (!append_escaped(text, value)) {
      break;
    }
  }
  return std::nullopt;
}

// Consumes a number, a boolean or a null.
std::optional<Json> take_unquoted(std::string_view& text) {
  const std::string_view word = text.substr(0, text.find_first_of(",:()[]{}\"' \n\r\t"));
  text.remove_prefix(word.size());
  if (word == "True" || word == "False") return Json(word == "True");
  if (word == "None") return Json();
  Json value = Json::parse(word, nullptr, false);
  if (value.is_discarded()) return std::nullopt;
  return value;
}

std::optional<Json> take_literal(std::string_view& text, int depth) {
  skip_spaces(text);
  if (text.empty() || depth >= kMaxJsonDepth) return std::nullopt;
  if (text.front() == '\'' || text.front() == '"') return take_quoted(text);
  const size_t bracket = std::string_view("{[(").find(text.front());
  if (bracket == std::string_view::npos) return take_unquoted(text);

  const std::string_view closer = std::string_view("}])").substr(bracket, 1);
  Json items = closer == "}" ? Json::object() : Json::array();
  text.remove_prefix(1);
  while (!skip_marker(text, closer)) {
    std::optional<Json> item = take_literal(text, depth + 1);
    if (!item) return std::nullopt;
    if (items.is_array()) {
      items.push_back(std::move(*item));
    } else {
      std::optional<Json> value = skip_marker(text, ":") ? take_literal(text, depth + 1) : std::nullopt;
      if (!item->is_string() || !value) return std::nullopt;
      items[item->get<std::string>()] = std::move(*value);
    }
    // NumPy prints an array of dicts with no commas between them.
    const bool is_array_of_dicts = items.is_array() && items.back().is_object();
    if (!skip_marker(text, ",") && !text.starts_with(closer) && !(is_array_of_dicts && text.starts_with("{'")))
      return std::nullopt;
  }
  return items;
}

}  // namespace

std::optional<Json> take_python_literal(std::string_view& text) {
  return take_literal(text, 1);
}

}  // namespace braid::text
