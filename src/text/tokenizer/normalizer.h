#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "text/tokenizer/aligned_text.h"
#include "text/tokenizer/part.h"
#include "text/tokenizer/regex.h"

namespace braid::text::tokenizer {

// Normalises the text between added tokens, before it is split into words.
class Normalizer {
 public:
  using Step = std::function<AlignedText(const AlignedText&)>;

  explicit Normalizer(const std::optional<Part>& part);

  // Prepend steps are skipped for a text that `continues` another.
  AlignedText normalize(std::string_view original, ByteRange range, bool continues = false) const;

 private:
  struct TaggedStep {
    Step run;
    bool prepends;
  };

  std::vector<TaggedStep> steps_;
};

AlignedText replace_all(const AlignedText& input, const Regex& pattern, std::string_view content);

}  // namespace braid::text::tokenizer
