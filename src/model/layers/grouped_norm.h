#pragma once

#include "model/layers/rms_norm.h"

namespace braid::nn {

// An RMSNorm of each of a row's equal parts, with a weight that covers the whole row. It saves nothing.
struct GroupedNorm {
  RmsNorm whole;
  int64_t groups = 1;

  Tensor forward(const Pass& pass, const Tensor& x) const;
  // Overwrites `gradient` with the input's gradient, plus `residual` if given.
  void backward(const Pass& pass, const Tensor& gradient, const Tensor& x, const Tensor& residual = {}) const;

 private:
  RmsNorm norm_of(int64_t group) const;
  Tensor part_of(const Tensor& rows, int64_t group) const;
};

}  // namespace braid::nn
