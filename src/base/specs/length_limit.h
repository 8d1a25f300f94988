#pragma once

#include <string>

#include "base/error.h"

namespace braid {

// The longest sequence on which Braid computes what the model does. Up to its budget, a model with sparse attention
// attends to every token.
struct LengthLimit {
  int64_t tokens = std::numeric_limits<int64_t>::max();
  std::string field{};  // of config.json

  void check(int64_t length, std::string_view what, std::string_view remedy) const {
    if (length <= tokens) return;
    throw InputError(
        "{} has {} tokens, and the model's {} is {}. Its sparse attention beyond that is not implemented. {}", what,
        length, field, tokens, remedy);
  }
};

}  // namespace braid
