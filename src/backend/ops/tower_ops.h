#pragma once

#include "backend/device/context.h"

// The ops that only vision towers have. ATen does each in one pass, so they need no fused kernel.
namespace braid::ops {

struct LayerNormWeights {
  Tensor scale;  // this and the next are in any stored type
  Tensor bias;
  double epsilon = 0;
};

struct LayerNormOutput {
  Tensor out;
  Tensor means;  // this and the next are for backward
  Tensor inverse_deviations;
};

LayerNormOutput layer_norm(Context& context, const Tensor& x, const LayerNormWeights& weights);
// Returns the gradient of x. `normed.out` is not read.
Tensor layer_norm_backward(Context& context, const Tensor& gradient, const Tensor& x, const LayerNormWeights& weights,
                           const LayerNormOutput& normed, const std::array<Destination, 2>& weight_gradients);

// GELU with the error function, and not its tanh approximation.
Tensor exact_gelu(Context& context, const Tensor& x);
Tensor exact_gelu_backward(Context& context, const Tensor& gradient, const Tensor& x);

// Each bound is a tensor of one value.
Tensor clamp(Context& context, const Tensor& x, const Tensor& least, const Tensor& most);
Tensor clamp_backward(Context& context, const Tensor& gradient, const Tensor& x, const Tensor& least,
                      const Tensor& most);

// Returns the place of each patch along a side, as Idefics3 finds it: by comparing fractions in fp32. At some lengths,
// rounding puts a patch in the place before its own.
std::vector<int64_t> buckets_along(int64_t side);

// Returns a copy of the tensor's bytes, once the device has computed them.
std::string bytes_on_host(const Tensor& x);

}  // namespace braid::ops
