#pragma once

#include "backend/ops/rows.h"
#include "model/layers/layer.h"

namespace braid::nn {

// A layer whose output is multiplied by a constant.
class Scaled final : public Layer {
 public:
  Scaled(std::unique_ptr<Layer> inner, double factor) : inner_(std::move(inner)), factor_(factor) {}

  Tensor forward(const Pass& pass, const Tensor& x) const override {
    Tensor y = inner_->forward(pass, x);
    if (!pass.only_saves) ops::scale(pass.context, y, factor_);
    return y;
  }

  Tensor backward(const Pass& pass, const Tensor& gradient) const override {
    const Tensor scaled = ops::cloned(pass.context, gradient);
    ops::scale(pass.context, scaled, factor_);
    return inner_->backward(pass, scaled);
  }

 private:
  std::unique_ptr<Layer> inner_;
  double factor_;
};

}  // namespace braid::nn
