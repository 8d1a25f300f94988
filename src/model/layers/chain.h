#pragma once

#include <ranges>

#include "backend/ops/rows.h"
#include "model/layers/rms_norm.h"

// Small layers from which the builder puts larger ones together.
namespace braid::nn {

// Layers that run one after another.
class Chain final : public Layer {
 public:
  template <typename... Layers>
  explicit Chain(std::unique_ptr<Layers>... layers) {
    (layers_.push_back(std::move(layers)), ...);
  }
  explicit Chain(std::vector<std::unique_ptr<Layer>> layers) : layers_(std::move(layers)) {}

  Tensor forward(const Pass& pass, const Tensor& x) const override {
    Tensor y = x;
    for (const auto& layer : layers_)
      y = layer->forward(pass.with_only_saving(pass.only_saves && layer == layers_.back()), y);
    return y;
  }

  Tensor backward(const Pass& pass, const Tensor& gradient) const override {
    Tensor passed = gradient;
    for (const auto& layer : layers_ | std::views::reverse) passed = layer->backward(pass, passed);
    return passed;
  }

 private:
  std::vector<std::unique_ptr<Layer>> layers_;
};

// An RMSNorm that is not fused with a residual connection.
class Norm final : public Layer {
 public:
  explicit Norm(RmsNorm norm) : norm_(std::move(norm)) {}

  Tensor forward(const Pass& pass, const Tensor& x) const override { return norm_.forward(pass, x); }
  Tensor backward(const Pass& pass, const Tensor& gradient) const override {
    return norm_.backward(pass, ops::cloned(pass.context, gradient));
  }

 private:
  RmsNorm norm_;
};

// Multiplies by one stored fp32 value, which has no gradient.
class StoredScale final : public Layer {
 public:
  explicit StoredScale(Param factor) : factor_(std::move(factor)) {}

  Tensor forward(const Pass& pass, const Tensor& x) const override {
    return pass.only_saves ? Tensor() : backward(pass, x);
  }
  Tensor backward(const Pass& pass, const Tensor& gradient) const override {
    return ops::scaled(pass.context, gradient, pass.params.weight(factor_));
  }

 private:
  Param factor_;
};

}  // namespace braid::nn
