#pragma once

#include "backend/ops/recurrent_spans.h"

// A causal depthwise convolution over packed sequences. It sees zeros before each sequence's first token.
namespace braid::ops {

struct Conv {
  Tensor weight;  // [channels, taps], in any stored type, with at most kMostTaps
  Tensor bias;    // may be undefined
  bool applies_silu = false;
};

// `x` is [tokens, channels]. In generation, `cached_states` is [slots, taps - 1, channels], in fp32.
Tensor causal_conv(Context& context, const Tensor& x, const Conv& conv, const RecurrentSpans& spans,
                   const Tensor& cached_states = {});

// Overwrites `x_gradient`, and adds to the tensors of `weight_gradients` that are defined.
void causal_conv_backward(Context& context, const Tensor& gradient, const Tensor& x, const Conv& conv,
                          const RecurrentSpans& spans, const Tensor& x_gradient, const Conv& weight_gradients);

}  // namespace braid::ops
