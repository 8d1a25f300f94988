#include "text/tokenizer/utf8.h"

#include <array>

#include <utf8proc.h>

namespace braid::text::tokenizer {
namespace {

// Returns the length of the longest prefix of `bytes` that more bytes could complete to a character, and at least 1.
size_t unfinished_length(std::string_view bytes) {
  for (const size_t length : {3, 2}) {
    if (length > bytes.size()) continue;
    const Character finished = character_at(std::string(bytes.substr(0, length)) + "\x80\x80", 0);
    if (finished.code >= 0) return length;
  }
  return 1;
}

}  // namespace

Character multibyte_character_at(std::string_view text, size_t at) {
  int32_t code = 0;
  const auto size = utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()) + at, text.size() - at, &code);
  return size < 0 ? Character{-1, 1} : Character{code, static_cast<size_t>(size)};
}

void append_character(std::string& text, int32_t code) {
  std::array<uint8_t, 4> bytes{};
  const auto size = utf8proc_encode_char(code, bytes.data());
  text.append(reinterpret_cast<const char*>(bytes.data()), size);
}

size_t valid_length(std::string_view bytes) {
  size_t at = 0;
  while (at < bytes.size()) {
    const Character character = character_at(bytes, at);
    if (character.code < 0) break;
    at += character.size;
  }
  return at;
}

std::string replace_invalid(std::string_view bytes) {
  std::string text;
  while (true) {
    const size_t valid = valid_length(bytes);
    text += bytes.substr(0, valid);
    if (valid == bytes.size()) return text;
    text += kReplacementCharacter;
    bytes.remove_prefix(valid + unfinished_length(bytes.substr(valid)));
  }
}

}  // namespace braid::text::tokenizer
