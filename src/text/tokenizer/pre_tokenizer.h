#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "text/tokenizer/aligned_text.h"
#include "text/tokenizer/part.h"

namespace braid::text::tokenizer {

// A text and its words (pre-tokens). No token spans two words, and no word is empty.
struct Words {
  AlignedText source;
  std::vector<ByteRange> ranges;
  bool continues = false;  // the first word continues an earlier text, so it gets no prefix
};

// Splits normalised text into words, and maps their bytes to the vocabulary's alphabet.
class PreTokenizer {
 public:
  using Step = std::function<void(Words&)>;

  explicit PreTokenizer(const std::optional<Part>& part);

  // `range` must not be empty.
  Words split(const AlignedText& text, ByteRange range, bool continues) const;

 private:
  void add_steps(const Part& part);

  std::vector<Step> steps_;
};

}  // namespace braid::text::tokenizer
