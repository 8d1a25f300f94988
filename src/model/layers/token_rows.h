#pragma once

#include "backend/ops/token_rows.h"
#include "model/layers/layer.h"

namespace braid::nn {

// PEFT's trainable_token_indices: trained rows that replace some rows of a frozen embedding or head.
struct TokenRows {
  Param rows;  // [tokens, hidden]. A tied embedding and head share it
  std::vector<ops::TokenRun> runs;

  TokenRows() = default;
  TokenRows(Param param, std::span<const int64_t> ids);

  explicit operator bool() const { return !runs.empty(); }

  // For the embedding. As in the embedding table, looking up `padding_id` gives that row no gradient.
  void replace_embeddings(const Pass& pass, const Tensor& tokens, const Tensor& embeddings) const;
  void embeddings_backward(const Pass& pass, const Tensor& tokens, const Tensor& gradient, int64_t padding_id) const;

  // For the head. `logits` covers the token ids from `first_id` on.
  void replace_logits(const Pass& pass, const Tensor& hidden, const Tensor& logits, int64_t first_id) const;
  // Zeroes these tokens' columns of `gradient`, and returns their share of the gradient of `hidden`.
  Tensor logits_backward(const Pass& pass, const Tensor& hidden, const Tensor& gradient, int64_t first_id) const;

 private:
  // Returns the runs within the ids [first_id, first_id + count), with their ids relative to `first_id`.
  std::vector<ops::TokenRun> runs_within(int64_t first_id, int64_t count) const;
};

}  // namespace braid::nn
