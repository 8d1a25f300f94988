#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

#include "base/specs/batch.h"
#include "base/specs/dtype.h"

// What kernels take in place of tensors. Strides count elements. A view with null data is an absent argument.
// What is constexpr here can be called on a GPU.
namespace braid::kernels {

// Always fp32: sums, angles and scratch.
struct Matrix {
  float* data = nullptr;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t stride = 0;

  constexpr float* row(int64_t index) const { return data + index * stride; }
  constexpr explicit operator bool() const { return data != nullptr; }
};

// Activations and their gradients, in any type. A kernel's all have the same one, and it computes in fp32.
struct Rows {
  void* data = nullptr;
  DType dtype = DType::f32;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t stride = 0;

  template <typename T>
  constexpr T* row(int64_t index) const {
    return static_cast<T*>(data) + index * stride;
  }
  constexpr bool has_column(int64_t index) const { return index >= 0 && index < columns; }
  Rows block(int64_t row, int64_t row_count, int64_t column, int64_t column_count) const {
    return {static_cast<char*>(data) + (row * stride + column) * size_of(dtype), dtype, row_count, column_count,
            stride};
  }
  constexpr explicit operator bool() const { return data != nullptr; }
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
  constexpr T* at(int64_t token, int64_t head) const {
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

// A layer's [outputs, inputs] as it is held: dense rows in any type, or their records.
struct StoredMatrix {
  const void* data = nullptr;
  DType dtype = DType::f32;
  QuantType quant_type = QuantType::none;
};

struct NormWeight {
  Rows values;  // one row, in the activations' type
  float epsilon = 0;
};

// Queries and the keys that they attend to, causally: the last query sees the last key.
struct AttentionSpan {
  int64_t query_begin = 0;
  int64_t queries = 0;
  int64_t key_begin = 0;
  int64_t keys = 0;
};

// As with a shared prefix, or a cache.
inline bool has_earlier_keys(std::span<const AttentionSpan> spans) {
  return std::ranges::any_of(spans, [](const AttentionSpan& span) { return span.keys > span.queries; });
}

struct AttentionProblem {
  Heads q;
  Heads k;
  Heads v;
  Heads out;
  Matrix log_sum_exps;  // [tokens, heads]
  std::span<const AttentionSpan> spans;
  int64_t window;  // 0 for none
};

// One query for each row, over that row's pages of a cache. A row's keys are cut into parts that run side by side.
struct PagedProblem {
  Heads q;
  Heads k;  // [slots, heads, size]
  Heads v;
  Heads out;
  const int32_t* pages;
  int64_t pages_stride;
  const int64_t* positions;  // of each query, and so of the last key that it sees
  int64_t window;            // 0 for none
  int64_t parts;             // a multiple of kPagedPartsAtOnce
  Matrix partials;

  constexpr int64_t first_key(int64_t row) const {
    return window > 0 && positions[row] >= window ? positions[row] - window + 1 : 0;
  }
  constexpr int64_t slot(int64_t row, int64_t key) const {
    return pages[row * pages_stride + key / kPageTokens] * kPageTokens + key % kPageTokens;
  }
  // A part's weighted sum of values, then its highest score, then the sum of its weights.
  constexpr float* partial(int64_t row, int64_t head, int64_t part) const {
    return partials.row((row * parts + part) * q.heads + head);
  }
};
constexpr int64_t kPagedPartsAtOnce = 4;
constexpr int64_t kLargestPagedHead = 256;

struct AttentionGradients {
  Heads out;
  Heads q;
  Heads k;
  Heads v;
};

// In a record, a byte holds one 8-bit code, or in 4 bits, codes i (low) and i + 32. Integer codes are signed, and in 4
// bits have 8 added. The scale of a block that is not finite is NaN.
constexpr int kResidualBits = 8;
constexpr float kLeastScale = 1e-30F;

// What NF4's codes stand for, as QLoRA defines them: quantiles of a normal distribution, with an exact zero.
constexpr std::array<float, 16> kNf4Levels{-1.0F,
                                           -0.6961928009986877F,
                                           -0.5250730514526367F,
                                           -0.39491748809814453F,
                                           -0.28444138169288635F,
                                           -0.18477343022823334F,
                                           -0.09105003625154495F,
                                           0.0F,
                                           0.07958029955625534F,
                                           0.16093020141124725F,
                                           0.24611230194568634F,
                                           0.33791524171829224F,
                                           0.44070982933044434F,
                                           0.5626170039176941F,
                                           0.7229568362236023F,
                                           1.0F};

constexpr float largest_code(int bits) {
  return static_cast<float>((1 << (bits - 1)) - 1);
}

constexpr float kLargestFp8 = 448;  // E4M3's

// Random bits are the top ones of a hash: multiply, fold the high half down, multiply.
constexpr uint32_t kDitherFirstMultiplier = 0x9E3779B1;
constexpr uint32_t kDitherSecondMultiplier = 0x85EBCA6B;

// Of fp32's significand.
constexpr int bits_dropped_by(DType narrow) {
  return narrow == DType::bf16 ? 16 : 13;
}

// One of AdamW's moments. In 8 bits, each block has its largest magnitude in `absmax`, and a value is that times
// (code / top) to a power: 2 for the signed first moment, and 4 for the second, whose range is the square of its.
struct Moment {
  void* values = nullptr;
  float* absmax = nullptr;
};

struct MomentCode {
  float top;
  int roots;  // the power is 2 to this
};
constexpr MomentCode kFirstMomentCode{127, 1};
constexpr MomentCode kSecondMomentCode{255, 2};
constexpr float kLeastPeak = 1e-37F;

// What AdamW updates: flat, and in whole blocks if the moments are 8-bit.
struct AdamWState {
  float* weights;
  MomentType type;
  Moment first;
  Moment second;
  Rows rounded;  // gets the new weights, rounded stochastically, if it is there
};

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
  uint32_t dither;  // plus an element's index, it decides how narrow moments are rounded
};

}  // namespace braid::kernels
