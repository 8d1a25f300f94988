#pragma once

#include "backend/ops/lossy_matmul.h"

namespace braid::ops {

struct NormWeight {
  Tensor values;  // in any stored type
  double epsilon = 0;
  double offset = 0;  // the normalised values are multiplied by offset + weight
};

// With `branch`, first adds x to it, and normalises that sum: a residual connection in the same pass. If the run
// multiplies in fp8, `copy` may get the result in that form too.
Tensor rms_norm(Context& context, const Tensor& x, const NormWeight& weight, const Tensor& branch = {},
                Fp8Copy* copy = nullptr);

// Replaces `gradient` with that of x, plus `residual` if given.
void rms_norm_backward(Context& context, const Tensor& gradient, const Tensor& x, const NormWeight& weight,
                       const Destination& weight_gradient, const Tensor& residual = {});

// Returns each token's cosines and then its sines, as [tokens, rotated size]. `sequence_lengths` has the length of each
// token's whole sequence, and is read only if the frequencies depend on that. If they have axes, a token has three
// positions.
Tensor rope_cos_sin(Context& context, const RopeFrequencies& frequencies, const std::vector<int64_t>& positions,
                    const std::vector<int64_t>& sequence_lengths);

// QK-norm. The first `query_heads` heads of a token have the first weight, and the others have the second.
struct HeadNorms {
  std::array<NormWeight, 2> weights{};
  int64_t query_heads = 0;

  explicit operator bool() const { return weights[0].values.defined(); }
};

// Rotates [tokens, heads, size] in place and returns it. With norms, normalises each head first, and returns a new
// tensor, because backward then needs x. Only without them may `cos_sin` cover just a head's first elements.
Tensor rope(Context& context, const Tensor& x, const Tensor& cos_sin, const HeadNorms& norms = {});

// Replaces `gradient` with that of x, which is read only if there are norms.
void rope_backward(Context& context, const Tensor& gradient, const Tensor& x, const Tensor& cos_sin,
                   const HeadNorms& norms = {}, const std::array<Destination, 2>& weight_gradients = {});

}  // namespace braid::ops
