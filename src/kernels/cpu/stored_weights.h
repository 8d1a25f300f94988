#pragma once

#include "kernels/views.h"

// Kernels that read weights in their stored type, so that frozen weights are never held widened.
namespace braid::kernels::cpu {

// An fp32 copy in `out`, dense and in the same order.
Factor widen(const Factor& weights, float* out);

// out (+)= x weights^T as dot products. With few rows, as in decoding, packing the weights would cost more than that.
void multiply_few_rows(const Factor& x, const Factor& weights, Matrix out, bool accumulate);

}  // namespace braid::kernels::cpu
