#pragma once

#include "model/layers/experts.h"

namespace braid::nn {

// A mixture of experts: each row goes through those that the router chooses, and through a shared one if there is one.
struct Moe final : Layer {
  Router router;
  Experts experts;  // this rank's
  std::unique_ptr<Layer> shared;

  Tensor forward(const Pass& pass, const Tensor& x) const override;
  Tensor backward(const Pass& pass, const Tensor& gradient) const override;

 private:
  int64_t ranks() const { return router.rule.experts / experts.count; }
};

}  // namespace braid::nn
