#pragma once

#include "model/layers/layer.h"

namespace braid::nn {

// Keeps a layer's input in place of its stash, and runs its real forward again at the start of backward.
class Recompute final : public Layer {
 public:
  explicit Recompute(const Layer& inner) : inner_(inner) {}

  Tensor forward(const Pass& pass, const Tensor& x) const override;
  Tensor backward(const Pass& pass, const Tensor& gradient) const override;

 private:
  const Layer& inner_;
};

}  // namespace braid::nn
