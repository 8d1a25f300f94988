#pragma once

#include "backend/kernels/views.h"

// Conversions that let an fp32 GEMM handle 16-bit matrices without ever upcasting a whole one.
namespace braid::kernels::cpu {

// Returns the layout of a contiguous fp32 copy, in the same row-major or column-major order.
inline GemmOperand upcast_layout(const GemmOperand& source, const float* data = nullptr) {
  if (source.transposed()) return upcast_layout(source.t(), data).t();
  return {data, DType::f32, source.rows, source.columns, source.columns, 1};
}

GemmOperand upcast(const GemmOperand& source, float* out);

// Downcasts contiguous fp32 rows to the dtype of `out`.
void downcast_into(const float* values, Rows out);

}  // namespace braid::kernels::cpu
