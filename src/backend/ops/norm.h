#pragma once

#include "backend/device/context.h"

namespace braid::ops {

struct NormWeight {
  Tensor values;  // in any stored type
  double epsilon = 0;
};

// With `branch`, first adds x to it, and normalises that sum: a residual connection in the same pass.
Tensor rms_norm(Context& context, const Tensor& x, const NormWeight& weight, const Tensor& branch = {});

// Replaces `gradient` with that of x, plus `residual` if given.
void rms_norm_backward(Context& context, const Tensor& gradient, const Tensor& x, const NormWeight& weight,
                       const Destination& weight_gradient, const Tensor& residual = {});

struct RopeFrequencies {
  std::vector<float> radians_per_token;  // one for each pair of a head's elements
  float amplitude = 1;                   // YaRN's attention scaling factor
};

// For each position, the cosines and then the sines: [positions, head size].
Tensor rope_cos_sin(Context& context, const RopeFrequencies& frequencies, const Tensor& positions);

// Rotates [tokens, heads, size] in place and returns it. With a weight, normalises each head first, and returns a new
// tensor, because backward then needs x.
Tensor rope(Context& context, const Tensor& x, const Tensor& cos_sin, const NormWeight& weight);

// Replaces `gradient` with that of x, which is read only if there is a weight.
void rope_backward(Context& context, const Tensor& gradient, const Tensor& x, const Tensor& cos_sin,
                   const NormWeight& weight, const Destination& weight_gradient);

}  // namespace braid::ops
