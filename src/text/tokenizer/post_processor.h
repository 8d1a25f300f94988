#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "text/tokenizer/part.h"

namespace braid::text::tokenizer {

// The special token ids that are added before and after a single sequence.
struct PostProcessor {
  std::vector<int32_t> prefix_ids;
  std::vector<int32_t> suffix_ids;

  explicit PostProcessor(const std::optional<Part>& part);
};

}  // namespace braid::text::tokenizer
