#include "text/jinja/strings.h"

#include <algorithm>
#include <array>
#include <cstring>

#include <utf8proc.h>

#include "text/jinja/error.h"
#include "text/jinja/limits.h"

namespace braid::text::jinja {
namespace {

constexpr size_t npos = std::string_view::npos;

bool is_continuation(char byte) {
  return (byte & 0xC0) == 0x80;
}

std::string_view last_character(std::string_view text) {
  size_t start = text.size() - 1;
  while (start > 0 && is_continuation(text[start])) --start;
  return text.substr(start);
}

bool is_line_break(int32_t code) {
  return (code >= '\n' && code <= '\r') || (code >= 0x1C && code <= 0x1E) || code == 0x85 || code == 0x2028 ||
         code == 0x2029;
}

// Returns the number of bytes before the first character for which `stops` is true.
size_t span_until(std::string_view text, bool (*stops)(int32_t)) {
  size_t end = 0;
  while (end < text.size() && !stops(code_point(text.substr(end)))) end += first_character(text.substr(end)).size();
  Budget::spend(1 + end / 4);
  return end;
}

void add_piece(std::vector<std::string_view>& pieces, std::string_view piece) {
  check_item_count(pieces.size() + 1);
  pieces.push_back(piece);
}

std::string to_lower(int32_t code) {
  return code == U'İ' ? "i\u0307" : encode(utf8proc_tolower(code));
}

// utf8proc's case mapping is one-to-one. The characters that Python expands (ß to SS) are those that case folding
// expands.
std::string to_upper(int32_t code, Case wanted) {
  std::array<int32_t, 4> folded{};
  const auto count = utf8proc_decompose_char(code, folded.data(), folded.size(), UTF8PROC_CASEFOLD, nullptr);
  const auto convert = wanted == Case::title ? utf8proc_totitle : utf8proc_toupper;
  const bool has_title_form = wanted == Case::title && case_of(convert(code)) == Case::title;
  if (count == 1 || has_title_form || case_of(code) == Case::upper) return encode(convert(code));
  std::string text;
  for (int i = 0; i < count; ++i) {
    const bool stays = wanted == Case::title && i > 0 && case_of(folded[0]);
    text += encode(stays ? folded[i] : convert(folded[i]));
  }
  return text;
}

}  // namespace

std::string_view first_character(std::string_view text) {
  size_t end = 1;
  while (end < text.size() && is_continuation(text[end])) ++end;
  return text.substr(0, end);
}

int32_t code_point(std::string_view text) {
  int32_t code = -1;
  utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &code);
  return code;
}

std::string encode(int32_t code) {
  std::array<char, 4> bytes{};
  return {bytes.data(), static_cast<size_t>(utf8proc_encode_char(code, reinterpret_cast<uint8_t*>(bytes.data())))};
}

size_t count_characters(std::string_view text) {
  Budget::spend_bytes(text.size());
  return text.size() - std::ranges::count_if(text, is_continuation);
}

std::vector<std::string_view> characters(std::string_view text) {
  std::vector<std::string_view> pieces;
  for (; !text.empty(); text.remove_prefix(pieces.back().size())) add_piece(pieces, first_character(text));
  Budget::spend(pieces.size());
  return pieces;
}

bool is_space(int32_t code) {
  if (code > ' ' && code < 0x80) return false;
  return code == '\t' || code == 0x1F || is_line_break(code) || utf8proc_category(code) == UTF8PROC_CATEGORY_ZS;
}

bool is_printable(int32_t code) {
  const auto category = utf8proc_category(code);
  return code == ' ' || (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_SO);
}

bool is_letter(int32_t code) {
  const auto category = utf8proc_category(code);
  return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LO;
}

bool is_digit(int32_t code) {
  return utf8proc_category(code) == UTF8PROC_CATEGORY_ND;
}

bool is_word_character(int32_t code) {
  const auto category = utf8proc_category(code);
  return code == '_' || is_letter(code) || (category >= UTF8PROC_CATEGORY_ND && category <= UTF8PROC_CATEGORY_NO);
}

std::optional<Case> case_of(int32_t code) {
  const auto category = utf8proc_category(code);
  if (category == UTF8PROC_CATEGORY_LT) return Case::title;
  if (category == UTF8PROC_CATEGORY_LU || utf8proc_tolower(code) != code) return Case::upper;
  if (category == UTF8PROC_CATEGORY_LL || utf8proc_toupper(code) != code) return Case::lower;
  return std::nullopt;
}

size_t find(std::string_view text, std::string_view needle, size_t from) {
  if (needle.empty()) return from;
  const void* match = memmem(text.data() + from, text.size() - from, needle.data(), needle.size());
  const size_t offset = match ? static_cast<const char*>(match) - text.data() : npos;
  Budget::spend_bytes(std::min(offset, text.size()) - from + needle.size());
  return offset;
}

std::string_view strip(std::string_view text, Side side, std::optional<std::string_view> set) {
  const auto is_stripped = [&](std::string_view character) {
    Budget::spend(1);
    return set ? find(*set, character) != npos : is_space(code_point(character));
  };
  while (side != Side::right && !text.empty() && is_stripped(first_character(text))) {
    text.remove_prefix(first_character(text).size());
  }
  while (side != Side::left && !text.empty() && is_stripped(last_character(text))) {
    text.remove_suffix(last_character(text).size());
  }
  return text;
}

std::vector<std::string_view> split(std::string_view text, std::optional<std::string_view> separator, int64_t limit) {
  std::vector<std::string_view> pieces;
  if (!separator) {
    text = strip(text, Side::left);
    while (!text.empty()) {
      add_piece(pieces, std::ssize(pieces) == limit ? text : text.substr(0, span_until(text, is_space)));
      text.remove_prefix(pieces.back().size());
      text = strip(text, Side::left);
    }
    return pieces;
  }
  if (separator->empty()) throw Error("cannot split on an empty separator");
  while (std::ssize(pieces) != limit) {
    const size_t end = find(text, *separator);
    if (end == npos) break;
    add_piece(pieces, text.substr(0, end));
    text.remove_prefix(end + separator->size());
  }
  pieces.push_back(text);
  return pieces;
}

std::vector<std::string_view> split_lines(std::string_view text) {
  std::vector<std::string_view> lines;
  while (!text.empty()) {
    add_piece(lines, text.substr(0, span_until(text, is_line_break)));
    text.remove_prefix(lines.back().size());
    if (!text.empty()) text.remove_prefix(text.starts_with("\r\n") ? 2 : first_character(text).size());
  }
  return lines;
}

std::string replace(std::string_view text, std::string_view from, std::string_view to, int64_t limit) {
  std::string result;
  for (int64_t done = 0; done != limit; ++done) {
    // An empty string matches before each character, and at the end.
    if (from.empty() && done > 0 && text.empty()) break;
    const size_t end = from.empty() && done > 0 ? first_character(text).size() : find(text, from);
    if (end == npos) break;
    append(result, text.substr(0, end));
    append(result, to);
    text.remove_prefix(end + from.size());
  }
  append(result, text);
  return result;
}

std::string change_case(std::string_view text, Case first, Case rest) {
  std::string result;
  bool after_letter = false;
  for (Case wanted = first; !text.empty(); wanted = rest) {
    const int32_t code = code_point(text);
    if (code < 0) throw Error("a string is not UTF-8");
    text.remove_prefix(first_character(text).size());
    const bool final_sigma = code == U'Σ' && after_letter && (text.empty() || !case_of(code_point(text)));
    if (wanted == Case::lower) {
      append(result, final_sigma ? "ς" : to_lower(code));
    } else {
      append(result, to_upper(code, wanted));
    }
    after_letter = case_of(code).has_value();
  }
  return result;
}

std::string escape_html(std::string_view text) {
  static constexpr std::array<std::array<std::string_view, 2>, 5> kEntities{
      {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {"\"", "&#34;"}}};
  std::string result(text);
  for (const auto& [character, entity] : kEntities) result = replace(result, character, entity, -1);
  return result;
}

}  // namespace braid::text::jinja
