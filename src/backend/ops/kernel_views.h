#pragma once

#include "backend/device/context.h"
#include "backend/kernels/views.h"
#include "base/error.h"

// Tensors as the kernels take them. An undefined tensor gives an absent view.
namespace braid::ops {

// Not by ATen's typed pointer, which throws on a dry run's tensor.
inline float* floats(const Tensor& tensor) {
  if (!tensor.defined()) return nullptr;
  expect(tensor.scalar_type() == at::kFloat, "sums are in fp32");
  return static_cast<float*>(tensor.data_ptr());
}

inline kernels::Matrix matrix(const Tensor& tensor) {
  if (!tensor.defined()) return {};
  expect(tensor.dim() == 2 && (tensor.stride(1) == 1 || tensor.size(1) == 1), "a matrix has dense rows");
  return {floats(tensor), tensor.size(0), tensor.size(1), tensor.stride(0)};
}

// A flat tensor is one row.
inline kernels::Rows rows(const Tensor& tensor) {
  if (!tensor.defined()) return {};
  expect(tensor.dim() <= 2 && (tensor.stride(-1) == 1 || tensor.size(-1) <= 1), "rows are dense");
  return {tensor.data_ptr(), dtype_of(tensor), tensor.dim() == 2 ? tensor.size(0) : 1, tensor.size(-1),
          tensor.stride(0)};
}

inline kernels::Heads heads(const Tensor& tensor) {
  if (!tensor.defined()) return {};
  expect(tensor.dim() == 3 && tensor.stride(2) == 1 && (tensor.size(1) == 1 || tensor.stride(1) == tensor.size(2)),
         "a token's heads lie side by side");
  return {tensor.data_ptr(), dtype_of(tensor), tensor.size(0), tensor.size(1), tensor.size(2), tensor.stride(0)};
}

// The portable forms compute in fp32 too, whatever the type of their tensors.
inline Tensor wide(const Tensor& tensor) {
  return tensor.to(at::kFloat);
}

// ATen allocates a portable form's temporaries itself. This counts so many of x's size in fp32, and one more if x has
// to be upcast first.
inline void count_temporaries(Context& context, const Tensor& x, int64_t copies) {
  context.count_workspace((copies + (x.scalar_type() == at::kFloat ? 0 : 1)) * x.numel() * size_of(DType::f32));
}

// How many elements of a parameter a portable form takes at a time. Its temporaries then fit in the plan's headroom.
inline int64_t portable_chunk(const Tensor& flat) {
  return flat.is_cpu() ? 1 << 17 : 1 << 22;
}

}  // namespace braid::ops
