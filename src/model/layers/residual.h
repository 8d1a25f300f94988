#pragma once

#include "model/layers/rms_norm.h"

namespace braid::nn {

// A transformer block: x += layer(norm(x)) for each branch in turn. A branch may have no norm.
struct Residual final : Layer {
  struct Branch {
    RmsNorm norm;
    std::unique_ptr<Layer> layer;
  };

  std::vector<Branch> branches;
  // In a model's last block, only the scored tokens go through the last branch, and only they are returned.
  bool ends_on_scored_rows = false;

  Tensor forward(const Pass& pass, const Tensor& x) const override;
  Tensor backward(const Pass& pass, const Tensor& gradient) const override;
};

}  // namespace braid::nn
