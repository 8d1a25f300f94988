#pragma once

#include <array>
#include <cstdint>

namespace braid::text::tokenizer {

// Byte-level vocabularies spell each byte as one visible character. Visible Latin-1 stands for itself, and the other
// 68 bytes take the characters from U+0100 on, in order.
constexpr std::array<int32_t, 256> kLetterOfByte = [] {
  std::array<int32_t, 256> letters{};
  int32_t spare = 0x100;
  for (int32_t byte = 0; byte < 256; ++byte) {
    const bool visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    letters[byte] = visible ? byte : spare++;
  }
  return letters;
}();

constexpr int32_t kLetterLimit = 0x100 + 68;

// -1 for a character that spells no byte.
constexpr std::array<int32_t, kLetterLimit> kByteOfLetter = [] {
  std::array<int32_t, kLetterLimit> bytes{};
  bytes.fill(-1);
  for (int32_t byte = 0; byte < 256; ++byte) bytes[kLetterOfByte[byte]] = byte;
  return bytes;
}();

}  // namespace braid::text::tokenizer
