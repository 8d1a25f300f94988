#pragma once

#include <array>
#include <cstdint>

namespace braid::text::tokenizer {

// GPT-2's bytes_to_unicode table: byte-level vocabularies write each byte as one visible character. Visible Latin-1
// bytes map to themselves, and the other 68 map in order to the characters from U+0100 on.
constexpr std::array<int32_t, 256> kByteToUnicode = [] {
  std::array<int32_t, 256> code_points{};
  int32_t next_unused = 0x100;
  for (int32_t byte = 0; byte < 256; ++byte) {
    const bool visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    code_points[byte] = visible ? byte : next_unused++;
  }
  return code_points;
}();

constexpr int32_t kByteAlphabetLimit = 0x100 + 68;

// The inverse table. It holds -1 for a character that represents no byte.
constexpr std::array<int32_t, kByteAlphabetLimit> kUnicodeToByte = [] {
  std::array<int32_t, kByteAlphabetLimit> bytes{};
  bytes.fill(-1);
  for (int32_t byte = 0; byte < 256; ++byte) bytes[kByteToUnicode[byte]] = byte;
  return bytes;
}();

}  // namespace braid::text::tokenizer
