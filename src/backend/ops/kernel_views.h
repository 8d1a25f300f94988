#pragma once

#include "backend/device/context.h"
#include "backend/kernels/views.h"
#include "base/error.h"

// Converts tensors to the views that kernels take. An undefined tensor gives a null view.
namespace braid::ops {

// Avoids ATen's typed data_ptr, which throws on a dry run's meta tensor.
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

inline kernels::GemmOperand operand(const Tensor& tensor) {
  expect(tensor.stride(0) == 1 || tensor.stride(1) == 1, "a factor is dense along one axis");
  return {tensor.const_data_ptr(), dtype_of(tensor), tensor.size(0),
          tensor.size(1),          tensor.stride(0), tensor.stride(1)};
}

inline kernels::Heads heads(const Tensor& tensor) {
  if (!tensor.defined()) return {};
  expect(tensor.dim() == 3 && tensor.stride(2) == 1 && (tensor.size(1) == 1 || tensor.stride(1) == tensor.size(2)),
         "a token's heads lie side by side");
  return {tensor.data_ptr(), dtype_of(tensor), tensor.size(0), tensor.size(1), tensor.size(2), tensor.stride(0)};
}

// The tensor is [slots, rows, columns].
inline kernels::States states(const Tensor& tensor) {
  if (!tensor.defined()) return {};
  return {floats(tensor), tensor.stride(0), tensor.stride(1)};
}

// The portable implementations compute in fp32 too, whatever the dtype of their tensors.
inline Tensor upcast(const Tensor& tensor) {
  return tensor.to(at::kFloat);
}

// Counts the temporaries that ATen allocates for a portable op: `copies` fp32 tensors of x's size, and one more if x
// has to be upcast first.
inline void count_temporaries(Context& context, const Tensor& x, int64_t copies) {
  context.count_workspace((copies + (x.scalar_type() == at::kFloat ? 0 : 1)) * x.numel() * size_of(DType::f32));
}

// How many elements of a parameter a portable op handles at a time, so that its temporaries fit the plan's headroom.
inline int64_t portable_chunk(const Tensor& flat) {
  return flat.is_cpu() ? 1 << 17 : 1 << 22;
}

}  // namespace braid::ops
