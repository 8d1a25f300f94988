#pragma once

#include <ATen/TensorOperators.h>

#include "backend/device/context.h"

// The portable forms of stochastic rounding. Words are int32, whose products wrap as unsigned ones do, but whose shifts
// keep the sign.
namespace braid::ops {

inline Tensor top_bits(const Tensor& words, int count) {
  return words.bitwise_right_shift(32 - count).bitwise_and((1 << count) - 1);
}

inline Tensor scrambled(const Tensor& words) {
  const Tensor spread = words * static_cast<int32_t>(kernels::kDitherFirstMultiplier);
  return spread.bitwise_xor(top_bits(spread, 16)) * static_cast<int32_t>(kernels::kDitherSecondMultiplier);
}

// fp32 values that `narrow` holds exactly.
inline Tensor rounded_by(const Tensor& chance, const Tensor& values, DType narrow) {
  const int dropped = kernels::bits_dropped_by(narrow);
  const Tensor kept = (values.view(at::kInt) + top_bits(chance, dropped)).bitwise_and(-(1 << dropped));
  return values.where(values.isnan(), kept.view(at::kFloat));
}

}  // namespace braid::ops
