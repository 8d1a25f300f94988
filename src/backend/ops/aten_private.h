#pragma once

#include "backend/device/context.h"

// With LibTorch's attention kernels in attention_forms.h, these are all the calls of ATen's underscore-prefixed
// functions, whose signatures it does not promise to keep.
namespace braid::ops {

// A matrix in fp8, with a scale for each row.
struct QuantizedRows {
  Tensor codes;
  Tensor scales;
};

// out = a b', in bf16.
void multiply_quantized(const QuantizedRows& a, const QuantizedRows& b, Tensor out);

// Each group of rows times its own of the matrices, in bf16 and in one launch. `ends` stays on the device.
Tensor multiply_grouped(const Tensor& rows, const Tensor& matrices, const Tensor& ends);

}  // namespace braid::ops
