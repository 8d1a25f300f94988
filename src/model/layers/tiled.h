#pragma once

#include "model/layers/layer.h"

namespace braid::nn {

// Around a layer that treats each row alone, and keeps its width. Under tiled_mlp, it keeps only the input, and runs
// the layer on a tile of rows at a time: once in forward, and again just before each tile's backward.
class Tiled final : public Layer {
 public:
  explicit Tiled(std::unique_ptr<Layer> inner) : inner_(std::move(inner)) {}

  Tensor forward(const Pass& pass, const Tensor& x) const override;
  Tensor backward(const Pass& pass, const Tensor& gradient) const override;

 private:
  std::unique_ptr<Layer> inner_;
};

}  // namespace braid::nn
