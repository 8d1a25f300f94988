#pragma once

#include "kernels/views.h"

namespace braid::kernels {

// A value's random bits are the top ones of a hash of its own: multiply, fold the high half down, multiply.
constexpr uint32_t kDitherFirstMultiplier = 0x9E3779B1;
constexpr uint32_t kDitherSecondMultiplier = 0x85EBCA6B;

// Of fp32's significand.
constexpr int bits_dropped_by(DType narrow) {
  return narrow == DType::bf16 ? 16 : 13;
}

namespace cpu {

// Into one long row.
void stochastic_round(const float* values, Rows out);

}  // namespace cpu
}  // namespace braid::kernels
