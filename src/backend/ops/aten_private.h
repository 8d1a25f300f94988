#pragma once

#include "backend/ops/lossy_matmul.h"

// These functions, and LibTorch's attention kernels in attention_kernels.h, make all of Braid's calls to ATen's
// underscore-prefixed functions, whose signatures it does not promise to keep.
namespace braid::ops {

// out = a b^T, in bf16.
void multiply_fp8(const QuantizedRows& a, const QuantizedRows& b, Tensor out);
// sums = a b^T, in int32.
void multiply_int8(const Tensor& a, const Tensor& b, Tensor sums);

// A grouped GEMM in bf16: multiplies each group of rows by its own matrix, in one launch. With a 2-D `matrices`, the
// groups divide the summed axis instead, and each has its own result. `ends` stays on the device.
Tensor multiply_grouped(const Tensor& rows, const Tensor& matrices, const Tensor& ends);

}  // namespace braid::ops
