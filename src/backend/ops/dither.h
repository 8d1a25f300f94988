#pragma once

#include <ATen/TensorOperators.h>

#include "backend/device/context.h"

// The portable implementation of stochastic rounding. Random bits are held in int32, whose products wrap as unsigned
// ones do, but whose right shifts keep the sign.
namespace braid::ops {

inline Tensor top_bits(const Tensor& words, int count) {
  return words.bitwise_right_shift(32 - count).bitwise_and((1 << count) - 1);
}

inline Tensor hash_bits(const Tensor& words) {
  const Tensor spread = words * static_cast<int32_t>(kernels::kDitherFirstMultiplier);
  return spread.bitwise_xor(top_bits(spread, 16)) * static_cast<int32_t>(kernels::kDitherSecondMultiplier);
}

// Stochastically rounds to fp32 values that the 16-bit `dtype` holds exactly.
inline Tensor round_stochastically(const Tensor& random_bits, const Tensor& values, DType dtype) {
  const int dropped = kernels::bits_dropped_by(dtype);
  const Tensor kept = (values.view(at::kInt) + top_bits(random_bits, dropped)).bitwise_and(-(1 << dropped));
  return values.where(values.isnan(), kept.view(at::kFloat));
}

}  // namespace braid::ops
