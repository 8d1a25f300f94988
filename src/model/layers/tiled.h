#pragma once

#include "model/layers/layer.h"

namespace braid::nn {

// Wraps a layer that treats each token independently and preserves the hidden size. Under tiled_mlp, it saves only the
// input, and runs the layer on one tile of tokens at a time: once in forward, and again just before each tile's
// backward.
class Tiled final : public Layer {
 public:
  explicit Tiled(std::unique_ptr<Layer> inner) : inner_(std::move(inner)) {}

  Tensor forward(const Pass& pass, const Tensor& x) const override;
  Tensor backward(const Pass& pass, const Tensor& gradient) const override;

 private:
  std::unique_ptr<Layer> inner_;
};

}  // namespace braid::nn
