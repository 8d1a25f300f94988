#pragma once

#include "backend/ops/log_probs.h"
#include "model/layers/linear.h"
#include "model/layers/rms_norm.h"
#include "model/layers/token_rows.h"

namespace braid::nn {

// The final norm and the projection onto the vocabulary, on scored rows only and one tile of them at a time.
//
// Forward gives the targets' log-probs when scoring, and logits when generating. When training it gives nothing:
// backward makes each tile's logits, asks the objective, and turns them into their gradient where they lie. Under
// tiled_vocabulary a tile has only a part of the vocabulary, so backward scores all parts and then makes each again.
// For an objective on whole sequences, it first scores all tiles.
struct Head final : Layer {
  RmsNorm norm;
  Linear projection;
  TokenRows token_rows;

  Tensor forward(const Pass& pass, const Tensor& x) const override;
  Tensor backward(const Pass& pass, const Tensor& /*gradient*/) const override;

 private:
  // `part` is the projection onto the ids from `first_id` on.
  Tensor logits_of(const Pass& pass, const Linear& part, const Tensor& hidden, int64_t first_id) const;
  int64_t tile_rows(const Pass& pass, int64_t scored) const;
  int64_t tile_columns(const Pass& pass) const;
  ops::LogProbs score(const Pass& pass, const Tensor& hidden, const Tensor& targets) const;
  Tensor score_all(const Pass& pass, const Tensor& hidden) const;
  Tensor sweep(const Pass& pass, const Tensor& hidden, const Tensor& targets, std::span<const Label> labels) const;
};

}  // namespace braid::nn
