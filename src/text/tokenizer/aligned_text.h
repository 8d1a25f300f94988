#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer.h"
#include "text/tokenizer/utf8.h"

namespace braid::text::tokenizer {

inline std::string_view slice(std::string_view text, ByteRange range) {
  return text.substr(range.begin, range.end - range.begin);
}

// Transformed text that maps each of its bytes back to a byte range of the original text.
class AlignedText {
 public:
  AlignedText() = default;

  AlignedText(std::string_view original, ByteRange range) : text_(slice(original, range)) {
    origins_.reserve(text_.size());
    for (size_t at = range.begin; at < range.end;) {
      const ByteRange character{at, at + character_at(original, at).size};
      for (; at < character.end; ++at) origins_.push_back(character);
    }
  }

  std::string_view text() const { return text_; }
  size_t size() const { return text_.size(); }

  // Returns the range of the original text that `range` came from. `range` must not be empty.
  ByteRange origin(ByteRange range) const { return {origins_[range.begin].begin, origins_[range.end - 1].end}; }

  void reserve(size_t bytes) {
    text_.reserve(bytes);
    origins_.reserve(bytes);
  }

  void append(std::string_view bytes, ByteRange from) {
    for (const char byte : bytes) {
      text_.push_back(byte);
      origins_.push_back(from);
    }
  }

  void copy(const AlignedText& source, ByteRange range) {
    text_ += slice(source.text_, range);
    origins_.insert(origins_.end(), source.origins_.begin() + range.begin, source.origins_.begin() + range.end);
  }

 private:
  std::string text_;
  std::vector<ByteRange> origins_;
};

}  // namespace braid::text::tokenizer
