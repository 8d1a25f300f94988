#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "text/tokenizer/part.h"

namespace braid::text::tokenizer {

// The ids that stand around one sequence.
struct PostProcessor {
  std::vector<int32_t> prefix_ids;
  std::vector<int32_t> suffix_ids;

  explicit PostProcessor(const std::optional<Part>& part);
};

}  // namespace braid::text::tokenizer
