#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

#include "base/specs/batch.h"
#include "base/specs/dtype.h"
#include "base/specs/op_specs.h"

// What kernels take in place of tensors. Strides count elements. A view with null data is an absent argument.
// What is constexpr here can be called on a GPU.
namespace braid::kernels {

// An fp32 matrix, for sums, RoPE's cos and sin, and scratch space.
struct Matrix {
  float* data = nullptr;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t stride = 0;

  constexpr float* row(int64_t index) const { return data + index * stride; }
  constexpr explicit operator bool() const { return data != nullptr; }
};

// Activations or their gradients, in any dtype. All those of a kernel share one dtype, and it computes in fp32.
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

// [tokens, heads, head size]. A token's heads are contiguous.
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

// An operand of a GEMM, in any dtype. One of its strides is 1.
struct GemmOperand {
  const void* data = nullptr;
  DType dtype = DType::f32;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t row_stride = 0;
  int64_t column_stride = 0;

  static GemmOperand of(const Rows& rows) { return {rows.data, rows.dtype, rows.rows, rows.columns, rows.stride, 1}; }

  bool transposed() const { return column_stride != 1; }
  GemmOperand t() const { return {data, dtype, columns, rows, column_stride, row_stride}; }
  GemmOperand block(int64_t row, int64_t row_count, int64_t column, int64_t column_count) const {
    const char* corner = static_cast<const char*>(data) + (row * row_stride + column * column_stride) * size_of(dtype);
    return {corner, dtype, row_count, column_count, row_stride, column_stride};
  }
};

// out (+)= factor a b, where one of the three dimensions is small. a and b have the same 16-bit dtype, and at most one
// is transposed. `out` has their dtype or fp32. Each matrix's dense axis is in aligned packs of 8 elements.
struct ThinProduct {
  GemmOperand a;
  GemmOperand b;
  Rows out;
  bool accumulate = false;
  float factor = 1;
};

// Contiguous rows in fp8, with a scale for each.
struct Fp8Rows {
  uint8_t* codes = nullptr;
  float* scales = nullptr;

  constexpr explicit operator bool() const { return codes != nullptr; }
};

// A layer's [outputs, inputs] weight as it is stored: contiguous rows in any dtype, or quantised records.
struct StoredMatrix {
  const void* data = nullptr;
  DType dtype = DType::f32;
  QuantType quant_type = QuantType::none;
};

struct NormWeight {
  Rows values;  // one row, in the activations' type
  float epsilon = 0;
  float offset = 0;  // added to each value, in fp32
};

// QK-norm, for a token's queries and the keys that follow them.
struct HeadNorms {
  NormWeight of_queries;
  NormWeight of_keys;
  int64_t query_heads = 0;

  constexpr explicit operator bool() const { return static_cast<bool>(of_queries.values); }
  constexpr NormWeight of(int64_t head) const { return head < query_heads ? of_queries : of_keys; }
  // A row of partial sums has those of the queries' weight, and then those of the keys'.
  constexpr float* partial_of(int64_t head, float* row) const {
    return row == nullptr || head < query_heads ? row : row + of_queries.values.columns;
  }
};

// Queries and the keys that they attend to. The last key is the last query's own.
struct AttentionSpan {
  int64_t query_begin = 0;
  int64_t queries = 0;
  int64_t key_begin = 0;
  int64_t keys = 0;
};

// Whether a span has keys from before its first query, as with a shared prefix or a KV cache.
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
  float scale;
  float softcap;  // 0 for none
  bool sees_all = false;
  const int64_t* ahead = nullptr;  // if not null, how many keys after its own each query sees

  // These take and return indices within the span. Neither falls from one query to the next.
  constexpr int64_t first_key(const AttentionSpan& span, int64_t query) const {
    return window > 0 ? std::max<int64_t>(0, query + span.keys - span.queries - window + 1) : 0;
  }
  constexpr int64_t last_key(const AttentionSpan& span, int64_t query) const {
    if (sees_all) return span.keys - 1;
    return query + span.keys - span.queries + (ahead != nullptr ? ahead[span.query_begin + query] : 0);
  }
};

// Up to kAttentionTile of a span's queries, or of its keys.
struct AttentionTile {
  AttentionSpan span;
  int64_t first = 0;
};
constexpr int64_t kAttentionTile = 64;

// Decode attention: one query for each row, over that row's pages of the KV cache. A row's keys are split into parts
// that run in parallel.
struct PagedProblem {
  Heads q;
  Heads k;  // [slots, heads, size]
  Heads v;
  Heads out;
  const int32_t* pages;
  int64_t pages_stride;
  const int64_t* positions;  // of each query, and so of the last key that it sees
  int64_t window;            // 0 for none
  float scale;
  float softcap;       // 0 for none
  const float* sinks;  // a logit for each head that joins its softmax and has no value, or null
  int64_t parts;       // a multiple of kPagedPartsAtOnce
  Matrix partials;

  constexpr int64_t first_key(int64_t row) const {
    return window > 0 && positions[row] >= window ? positions[row] - window + 1 : 0;
  }
  constexpr int64_t slot(int64_t row, int64_t key) const {
    return pages[row * pages_stride + key / kPageTokens] * kPageTokens + key % kPageTokens;
  }
  // Returns a part's result: its weighted sum of values, then its maximum score, then the sum of its weights.
  constexpr float* partial(int64_t row, int64_t head, int64_t part) const {
    return partials.row((row * parts + part) * q.heads + head);
  }
};
constexpr int64_t kPagedPartsAtOnce = 4;
constexpr int64_t kLargestPagedHead = 512;

struct AttentionGradients {
  Heads out;
  Heads q;
  Heads k;
  Heads v;
};

// Consecutive tokens of one sequence, for a layer that carries a state from token to token. The state starts as zeros,
// unless the span continues a prefix or a cached state. A batch's spans cover its tokens in order.
struct RecurrentSpan {
  int64_t begin = 0;
  int64_t tokens = 0;
  int64_t prefix = -1;      // an earlier span, which has no prefix itself
  int64_t state_from = -1;  // in generation, the slot of the state to start from
  int64_t state_to = -1;    // and the slot that gets the final state, which may be the same
};

inline int64_t longest_sequence(std::span<const RecurrentSpan> spans) {
  int64_t longest = 1;
  for (const RecurrentSpan& span : spans)
    longest = std::max(longest, span.tokens + (span.prefix >= 0 ? spans[span.prefix].tokens : 0));
  return longest;
}

// Generation's cached states: an fp32 matrix for each slot.
struct States {
  float* data = nullptr;
  int64_t slot_stride = 0;
  int64_t row_stride = 0;

  // Returns null for the slot -1.
  constexpr float* row(int64_t slot, int64_t index) const {
    return slot < 0 ? nullptr : data + slot * slot_stride + index * row_stride;
  }
};

// A causal depthwise convolution. Its last tap is for the token itself, and its state is the taps - 1 inputs before.
struct ConvProblem {
  Rows x;
  Matrix taps;        // [taps, channels]
  const float* bias;  // may be null
  bool applies_silu;
  std::span<const RecurrentSpan> spans;
  const RecurrentSpan* spans_on_device;
  States states;
};

// Each of v's heads has a state of [key size, value size]. Neighbouring ones share a head of q and k.
struct ScanProblem {
  ScanRule rule;
  Heads q;
  Heads k;
  Heads v;
  Matrix log_decays;  // [tokens, value heads]
  Matrix strengths;
  float scale;  // of q
  std::span<const RecurrentSpan> spans;
  const RecurrentSpan* spans_on_device;
  States states;  // a row for each value head
};

struct ScanGradients {
  Heads out;
  Heads q;  // this and k have a head for each value head, and may have another dtype than the rest
  Heads k;
  Heads v;
  Matrix log_decays;
  Matrix strengths;
};

// A record is a block's fp32 scale followed by its codes, the quantised values. A byte holds one 8-bit code, or the
// 4-bit codes i (low nibble) and i + 32. Integer codes are signed, and in 4 bits have 8 added. The scale of a block
// that is not finite is NaN.
constexpr int kResidualBits = 8;
constexpr float kMinScale = 1e-30F;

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

// Before an int8 product, both operands are multiplied along the summed axis by Sylvester's Hadamard matrix, in blocks
// of this size. That spreads an outlier over its block, and leaves the product as it was.
constexpr int64_t kHadamardSize = 64;
constexpr float kHadamardNorm = 0.125F;  // makes the matrix orthogonal

constexpr float kLargestFp8 = 448;  // E4M3's

// Stochastic rounding takes its random bits from the top of a hash: multiply, xor the high half into the low, multiply.
constexpr uint32_t kDitherFirstMultiplier = 0x9E3779B1;
constexpr uint32_t kDitherSecondMultiplier = 0x85EBCA6B;

// Returns how many bits of fp32's significand a downcast to this dtype drops.
constexpr int bits_dropped_by(DType narrow) {
  return narrow == DType::bf16 ? 16 : 13;
}

// One of AdamW's moments. In 8 bits, each block has its largest magnitude in `absmax`, and a value is that times
// (code / max_code) to a power: 2 for the signed first moment, and 4 for the second, whose range is squared.
struct Moment {
  void* values = nullptr;
  float* absmax = nullptr;
};

struct MomentCode {
  float max_code;
  int roots;  // the power is 2^roots
};
constexpr MomentCode kFirstMomentCode{127, 1};
constexpr MomentCode kSecondMomentCode{255, 2};
constexpr float kMinAbsmax = 1e-37F;

// The arrays that AdamW updates. They are flat, and whole quantisation blocks if the moments are 8-bit.
struct AdamWState {
  float* weights;
  MomentType type;
  Moment first;
  Moment second;
  Rows rounded;  // if present, receives the new weights, stochastically rounded to 16 bits
};

// One step of AdamW, with the bias corrections folded in.
struct AdamWStep {
  float gradient_scale;  // the gradient clipping factor, divided by the loss scale
  float keep;            // 1 - learning rate x weight decay
  float one_minus_beta1;
  float beta2;
  float one_minus_beta2;
  float step_size;          // learning rate / (1 - beta1^t)
  float inverse_root_bias;  // 1 / sqrt(1 - beta2^t)
  float epsilon;
  uint32_t dither;  // the seed, added to an element's index, for stochastic rounding of bf16 and 8-bit moments
};

}  // namespace braid::kernels
