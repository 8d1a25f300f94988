#pragma once

#include <span>

#include "backend/device/context.h"

namespace braid::ops {

// A range of consecutive token ids, and where their rows start in a table that has rows for only some tokens.
struct TokenRun {
  int64_t first_id;
  int64_t first_row;
  int64_t count;
};

// Returns a one-hot [rows, tokens] matrix in the context's precision: 1 where the token's id is that of the row.
Tensor match_tokens(Context& context, const Tensor& tokens, std::span<const TokenRun> runs);

// Zeroes x's row for each token that has a match.
void clear_matched(Context& context, const Tensor& x, const Tensor& matches);

}  // namespace braid::ops
