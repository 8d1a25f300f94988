#pragma once

#include "backend/ops/moment.h"

namespace braid::ops {

// Of a flat tensor, into a tensor of one element.
void sum_of_squares(Context& context, const Tensor& values, const Tensor& out);

// All flat, and of one length.
struct AdamWState {
  Tensor weights;  // fp32
  Moment first;
  Moment second;
  Tensor rounded;  // if there is one, it gets the new weights as WeightCast rounds them

  AdamWState slice(int64_t begin, int64_t end) const {
    return {weights.slice(0, begin, end), first.slice(begin, end), second.slice(begin, end),
            rounded.defined() ? rounded.slice(0, begin, end) : rounded};
  }
};

// Clips, decays, updates and casts.
void adamw(Context& context, const kernels::AdamWStep& step, const Tensor& gradients, const AdamWState& state);

}  // namespace braid::ops
