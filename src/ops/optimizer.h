#pragma once

#include "kernels/views.h"
#include "ops/context.h"

namespace braid::ops {

// Of a flat tensor, into a tensor of one element.
void sum_of_squares(Context& context, const Tensor& values, const Tensor& out);

// Clips, decays and updates flat tensors. Only the gradients may be narrower than fp32.
void adamw(Context& context, const kernels::AdamWStep& step, const Tensor& weights, const Tensor& gradients,
           const Tensor& first_moments, const Tensor& second_moments);

}  // namespace braid::ops
