#pragma once

#include "model/layers/rms_norm.h"

namespace braid::nn {

// A transformer block: x += branch(norm(x)) for each branch in turn.
struct Residual final : Layer {
  struct Branch {
    RmsNorm norm;
    std::unique_ptr<Layer> layer;
  };

  std::vector<Branch> branches;

  Tensor forward(const Pass& pass, const Tensor& x) const override;
  Tensor backward(const Pass& pass, const Tensor& gradient) const override;
};

}  // namespace braid::nn
