#pragma once

#include "backend/device/context.h"

// These functions, and LibTorch's attention kernels in attention_kernels.h, make all of Braid's calls to ATen's
// underscore-prefixed functions, whose signatures it does not promise to keep.
namespace braid::ops {

// A matrix in fp8, with a scale for each row.
struct QuantizedRows {
  Tensor codes;
  Tensor scales;
};

// out = a b^T, in bf16.
void multiply_quantized(const QuantizedRows& a, const QuantizedRows& b, Tensor out);

// A grouped GEMM in bf16: multiplies each group of rows by its own matrix, in one launch. `ends` stays on the device.
Tensor multiply_grouped(const Tensor& rows, const Tensor& matrices, const Tensor& ends);

}  // namespace braid::ops
