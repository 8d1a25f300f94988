#pragma once

#include "nn/linear.h"
#include "nn/rms_norm.h"

namespace braid {

// The final norm and the projection onto the vocabulary, on scored rows only and one tile of them at a time.
//
// Forward gives the targets' log-probs when scoring, and logits when generating. When training it gives nothing:
// backward makes each tile's logits, asks the objective, and turns them into their gradient where they lie.
struct Head final : Layer {
  RmsNorm norm;
  Linear projection;

  Tensor forward(const Pass& pass, const Tensor& x) const override;
  Tensor backward(const Pass& pass, const Tensor& /*gradient*/) const override;

 private:
  int64_t tile_rows(const Pass& pass, int64_t scored) const;
};

}  // namespace braid
