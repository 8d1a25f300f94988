#pragma once

#include "backend/ops/causal_conv.h"
#include "model/layers/layer.h"

namespace braid::nn {

// A causal depthwise convolution, of which a call may take any run of channels. It takes all the batch's tokens.
struct DepthwiseConv {
  Param weight;  // [channels, 1, taps]
  Param bias;
  bool applies_silu = false;

  int64_t channels() const { return weight.shape[0]; }
  int64_t state_elements() const { return (weight.shape[2] - 1) * channels(); }

  // `states` is defined in generation, as [slots, state_elements()].
  Tensor forward(const Pass& pass, const Tensor& x, int64_t first_channel, const Tensor& states = {}) const;

  // Returns the gradients of the whole weight and bias, to which each call of backward() adds its channels'.
  ops::Conv gradient_sums(const Pass& pass) const;
  void backward(const Pass& pass, const Tensor& gradient, const Tensor& x, int64_t first_channel,
                const Tensor& x_gradient, const ops::Conv& sums) const;
};

}  // namespace braid::nn
