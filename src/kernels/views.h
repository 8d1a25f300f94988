#pragma once

#include <cstdint>

#include "core/dtype.h"

// What kernels take in place of tensors. Strides count elements. A view with null data is an absent argument.
namespace braid::kernels {

// Always fp32: sums, angles and scratch.
struct Matrix {
  float* data = nullptr;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t stride = 0;

  float* row(int64_t index) const { return data + index * stride; }
  explicit operator bool() const { return data != nullptr; }
};

// Activations and their gradients, in any type. A kernel's all have the same one, and it computes in fp32.
struct Rows {
  void* data = nullptr;
  DType dtype = DType::f32;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t stride = 0;

  template <typename T>
  T* row(int64_t index) const {
    return static_cast<T*>(data) + index * stride;
  }
  Rows block(int64_t row, int64_t row_count, int64_t column, int64_t column_count) const {
    return {static_cast<char*>(data) + (row * stride + column) * size_of(dtype), dtype, row_count, column_count,
            stride};
  }
  explicit operator bool() const { return data != nullptr; }
};

// [tokens, heads, size], with a token's heads side by side.
struct Heads {
  void* data = nullptr;
  DType dtype = DType::f32;
  int64_t tokens = 0;
  int64_t heads = 0;
  int64_t size = 0;
  int64_t stride = 0;

  template <typename T>
  T* at(int64_t token, int64_t head) const {
    return static_cast<T*>(data) + token * stride + head * size;
  }
};

// A factor of a matrix product, in any type. One of its strides is 1.
struct Factor {
  const void* data = nullptr;
  DType dtype = DType::f32;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t row_stride = 0;
  int64_t column_stride = 0;

  static Factor of(const Rows& rows) { return {rows.data, rows.dtype, rows.rows, rows.columns, rows.stride, 1}; }

  bool transposed() const { return column_stride != 1; }
  Factor t() const { return {data, dtype, columns, rows, column_stride, row_stride}; }
  Factor block(int64_t row, int64_t row_count, int64_t column, int64_t column_count) const {
    const char* corner = static_cast<const char*>(data) + (row * row_stride + column * column_stride) * size_of(dtype);
    return {corner, dtype, row_count, column_count, row_stride, column_stride};
  }
};

struct NormWeight {
  const float* data = nullptr;
  float epsilon = 0;
};

// Queries and the keys that they attend to, causally: the last query sees the last key.
struct AttentionSpan {
  int64_t query_begin = 0;
  int64_t queries = 0;
  int64_t key_begin = 0;
  int64_t keys = 0;
};

// Quantised values lie in records: an fp32 scale, then a block of signed codes. A byte holds one 8-bit code, or in 4
// bits, each plus 8, codes i (low) and i + 32. The scale of a block that is not finite is NaN.
constexpr int64_t kCodedBlock = 64;
constexpr int64_t kScaleBytes = 4;
constexpr int kResidualBits = 8;
constexpr float kLeastScale = 1e-30F;

constexpr int64_t record_bytes(int bits) {
  return kScaleBytes + kCodedBlock * bits / 8;
}

constexpr float largest_code(int bits) {
  return static_cast<float>((1 << (bits - 1)) - 1);
}

// One step of AdamW, with the bias corrections folded in.
struct AdamWStep {
  float gradient_scale;  // the clip, over the loss scale
  float keep;            // 1 - rate x decay
  float one_minus_beta1;
  float beta2;
  float one_minus_beta2;
  float step_size;          // rate / (1 - beta1^t)
  float inverse_root_bias;  // 1 / sqrt(1 - beta2^t)
  float epsilon;
};

}  // namespace braid::kernels
