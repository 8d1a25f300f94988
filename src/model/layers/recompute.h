#pragma once

#include "model/layers/layer.h"

namespace braid::nn {

// Activation checkpointing: saves the layer's input in place of its intermediate tensors, and runs its forward again at
// the start of backward.
class Recompute final : public Layer {
 public:
  explicit Recompute(const Layer& inner) : inner_(inner) {}

  Tensor forward(const Pass& pass, const Tensor& x) const override;
  Tensor backward(const Pass& pass, const Tensor& gradient) const override;

 private:
  const Layer& inner_;
};

}  // namespace braid::nn
