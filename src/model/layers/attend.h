#pragma once

#include "backend/ops/paged_attention.h"
#include "model/layers/layer.h"

// Attention proper, between a layer's projections: all the batch's rows, and any number of heads.
namespace braid::nn {

// Stashes what backward needs.
Tensor attend(const Pass& pass, const ops::Qkv& qkv, int64_t window);

// Adds the rows' keys and values to the cache, and attends to all that it has of each row's sequence.
Tensor attend_through_cache(const Pass& pass, const ops::KeyValueCache& cache, const ops::Qkv& qkv, int64_t window);

// Overwrites `gradients`.
void attend_backward(const Pass& pass, int64_t window, const Tensor& out_gradient, const ops::Qkv& gradients);

}  // namespace braid::nn
