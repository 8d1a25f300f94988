#pragma once

#include "backend/kernels/views.h"

// What lets an fp32 GEMM serve 16-bit matrices without ever holding a whole one widened.
namespace braid::kernels::cpu {

// Of a copy in fp32, dense and in the same order.
inline Factor widened_layout(const Factor& narrow, const float* data = nullptr) {
  if (narrow.transposed()) return widened_layout(narrow.t(), data).t();
  return {data, DType::f32, narrow.rows, narrow.columns, narrow.columns, 1};
}

Factor widen(const Factor& narrow, float* out);

// From dense fp32 rows.
void round_into(const float* wide, Rows out);

}  // namespace braid::kernels::cpu
