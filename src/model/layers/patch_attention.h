#pragma once

#include "model/layers/patch_layers.h"

namespace braid::nn {

// Attention between all the patches of one view.
struct PatchAttention final : Layer {
  std::vector<std::unique_ptr<Layer>> projections;  // one for the queries, keys and values together, or one for each
  std::unique_ptr<Layer> out_projection;
  std::array<RmsNorm, 3> norms;  // of each head of the queries, keys and values, if those have their own projections
  model::PatchRope rope = model::PatchRope::none;
  int64_t head_size = 0;
  AttentionScores scores;

  Tensor forward(const Pass& pass, const Tensor& x) const override;
  Tensor backward(const Pass& pass, const Tensor& gradient) const override;

 private:
  using Parts = std::array<Tensor, 3>;

  // Views the projections' outputs as the heads of the queries, keys and values.
  Parts heads_in(const std::vector<Tensor>& projected) const;
  Tensor regrouped(const Pass& pass, const Tensor& heads) const;
};

}  // namespace braid::nn
