#pragma once

#include "model/layers/layer.h"

namespace braid::nn {

// Not a Layer: it works in place, and together with the residual connection around it.
struct RmsNorm {
  Param scale;
  double epsilon = 0;

  ops::NormWeight weight(const Pass& pass) const { return {pass.params.weight(scale), epsilon}; }

  // With `branch`, first adds x to it, and normalises that sum.
  Tensor forward(const Pass& pass, const Tensor& x, const Tensor& branch = {}) const {
    pass.saved.push(branch.defined() ? branch : x);
    return ops::rms_norm(pass.context, x, weight(pass), branch);
  }

  // Overwrites `gradient` with the input's, plus `residual` if given, and returns it.
  Tensor backward(const Pass& pass, Tensor gradient, const Tensor& residual = {}) const {
    ops::rms_norm_backward(pass.context, gradient, pass.saved.pop(), weight(pass), pass.params.gradient(scale),
                           residual);
    return gradient;
  }
};

}  // namespace braid::nn
