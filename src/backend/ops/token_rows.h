#pragma once

#include <span>

#include "backend/device/context.h"

namespace braid::ops {

// Consecutive token ids, and where their rows lie in a table that has only some tokens' rows.
struct TokenRun {
  int64_t first_id;
  int64_t first_row;
  int64_t count;
};

// [rows, tokens], in the context's precision: 1 where the token is the one that the row is for, and else 0.
Tensor match_tokens(Context& context, const Tensor& tokens, std::span<const TokenRun> runs);

// Zeroes x's row for each token that has a match.
void clear_matched(Context& context, const Tensor& x, const Tensor& matches);

}  // namespace braid::ops
