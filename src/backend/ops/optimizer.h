#pragma once

#include "backend/ops/moment.h"

namespace braid::ops {

// Writes the squared L2 norm of a flat tensor into a tensor of one element.
void sum_of_squares(Context& context, const Tensor& values, const Tensor& out);

// All of these are flat, and have the same length.
struct AdamWState {
  Tensor weights;  // fp32
  Moment first;
  Moment second;
  Tensor rounded;  // if defined, receives the new weights as WeightCast rounds them

  AdamWState slice(int64_t begin, int64_t end) const {
    return {weights.slice(0, begin, end), first.slice(begin, end), second.slice(begin, end),
            rounded.defined() ? rounded.slice(0, begin, end) : rounded};
  }
};

// One pass that clips the gradients, applies weight decay and the AdamW update, and downcasts the new weights.
void adamw(Context& context, const kernels::AdamWStep& step, const Tensor& gradients, const AdamWState& state);

}  // namespace braid::ops
