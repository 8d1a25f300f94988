#pragma once

#include "nn/layer.h"

// Attention proper, between a layer's projections: all the batch's rows, and any number of heads.
namespace braid {

// Stashes what backward needs.
Tensor attend(const Pass& pass, const ops::Qkv& qkv, int64_t window);

// Overwrites `gradients`.
void attend_backward(const Pass& pass, int64_t window, const Tensor& out_gradient, const ops::Qkv& gradients);

}  // namespace braid
