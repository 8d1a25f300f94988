#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace braid::text::tokenizer {

constexpr std::string_view kReplacementCharacter = "\uFFFD";

struct Character {
  int32_t code;  // negative where the bytes are not UTF-8
  size_t size;
};

Character multibyte_character_at(std::string_view text, size_t at);

inline Character character_at(std::string_view text, size_t at) {
  const auto lead = static_cast<unsigned char>(text[at]);
  return lead < 0x80 ? Character{lead, 1} : multibyte_character_at(text, at);
}

inline bool is_utf8_continuation(char byte) {
  return (static_cast<unsigned char>(byte) & 0xC0) == 0x80;
}

void append_character(std::string& text, int32_t code);

// Returns the length of the longest prefix of `bytes` that is valid UTF-8.
size_t valid_length(std::string_view bytes);

// Replaces each stray byte or incomplete character with one U+FFFD, as Rust and Python do.
std::string replace_invalid(std::string_view bytes);

}  // namespace braid::text::tokenizer
