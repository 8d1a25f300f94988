#pragma once

#include "backend/ops/rows.h"
#include "model/layers/rms_norm.h"

namespace braid::nn {

// A layer followed by an RMSNorm of its output.
class PostNorm final : public Layer {
 public:
  PostNorm(std::unique_ptr<Layer> inner, RmsNorm norm) : inner_(std::move(inner)), norm_(std::move(norm)) {}

  Tensor forward(const Pass& pass, const Tensor& x) const override {
    return norm_.forward(pass, inner_->forward(pass.with_only_saving(false), x));
  }

  Tensor backward(const Pass& pass, const Tensor& gradient) const override {
    return inner_->backward(pass, norm_.backward(pass, ops::cloned(pass.context, gradient)));
  }

 private:
  std::unique_ptr<Layer> inner_;
  RmsNorm norm_;
};

}  // namespace braid::nn
