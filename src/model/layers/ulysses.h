#pragma once

#include "model/layers/layer.h"

// Ulysses. A sequence rank has some rows of every head, and attention needs every row of some heads, so the ranks trade
// before it and after. These take and give this rank's rows, and are otherwise attend and attend_backward.
namespace braid::nn {

Tensor attend_over_ranks(const Pass& pass, const ops::Qkv& qkv, int64_t window);
void attend_over_ranks_backward(const Pass& pass, int64_t window, const Tensor& out_gradient,
                                const ops::Qkv& gradients);

}  // namespace braid::nn
