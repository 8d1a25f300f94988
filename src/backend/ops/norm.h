#pragma once

#include "backend/device/context.h"

namespace braid::ops {

struct NormWeight {
  Tensor values;  // in any stored type
  double epsilon = 0;
  double offset = 0;  // the normalised values are multiplied by offset + weight
};

// With `branch`, first adds x to it, and normalises that sum: a residual connection in the same pass.
Tensor rms_norm(Context& context, const Tensor& x, const NormWeight& weight, const Tensor& branch = {});

// Replaces `gradient` with that of x, plus `residual` if given.
void rms_norm_backward(Context& context, const Tensor& gradient, const Tensor& x, const NormWeight& weight,
                       const Destination& weight_gradient, const Tensor& residual = {});

// Returns each token's cosines and then its sines, as [tokens, rotated size]. `sequence_lengths` has the length of each
// token's whole sequence, and is read only if the frequencies depend on that.
Tensor rope_cos_sin(Context& context, const RopeFrequencies& frequencies, const std::vector<int64_t>& positions,
                    const std::vector<int64_t>& sequence_lengths);

// Rotates [tokens, heads, size] in place and returns it. With a weight, normalises each head first, and returns a new
// tensor, because backward then needs x. Only without a weight may `cos_sin` cover just a head's first elements.
Tensor rope(Context& context, const Tensor& x, const Tensor& cos_sin, const NormWeight& weight);

// Replaces `gradient` with that of x, which is read only if there is a weight.
void rope_backward(Context& context, const Tensor& gradient, const Tensor& x, const Tensor& cos_sin,
                   const NormWeight& weight, const Destination& weight_gradient);

}  // namespace braid::ops
