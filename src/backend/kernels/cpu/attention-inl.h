// Highway includes this once for each target, so the guard toggles.
#if defined(BRAID_ATTENTION_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BRAID_ATTENTION_INL_H
#undef BRAID_ATTENTION_INL_H
#else
#define BRAID_ATTENTION_INL_H
#endif

#include "backend/kernels/cpu/attention_block.h"
#include "backend/kernels/cpu/block_product.h"
#include "backend/kernels/cpu/pairs-inl.h"
#include "backend/kernels/cpu/small_gemm-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::kernels::cpu::HWY_NAMESPACE {

template <typename Product>
struct InVectors {
  static HWY_INLINE void multiply_blocks(LeftOperand a, Matrix b, Matrix out, bool accumulate) {
    multiply<Product>(a, b, out, accumulate);
  }
};

// These three prepare attention's operands for a kind of product. Each method is named for the way in which the
// product's depth runs. Keys and values are always copied: in the fused QKV matrix they are often a multiple of 4 KiB
// apart, and would share one set of the L1 cache. An fp32 matrix is prepared in place, or in `to` if that is given.
struct InFp32 : InVectors<Fp32Product> {
  static HWY_INLINE Matrix along_rows(Rows from, float* to) {
    with_type(from.dtype, [&]<typename T>(T) HWY_ATTR {
      for (int64_t row = 0; row < from.rows; ++row) convert(from.row<T>(row), from.columns, to + row * from.columns);
    });
    return {to, from.rows, from.columns, from.columns};
  }
  static HWY_INLINE Matrix down_columns(Rows from, float* to) { return along_rows(from, to); }
  static HWY_INLINE Matrix along_rows(Matrix from, float* /*to*/) { return from; }
  static HWY_INLINE Matrix down_columns(Matrix from) { return from; }
};

// This rounds the probabilities and the scores' gradients to bf16, as flash attention does on a GPU.
struct InPairs : InVectors<PairProduct> {
  static HWY_INLINE Matrix along_rows(Rows from, float* to) {
    return pair_along_rows<Bf16>(from, to, padded_size(ceil_div(from.columns, 2)));
  }
  static HWY_INLINE Matrix down_columns(Rows from, float* to) {
    return pair_adjacent_rows<Bf16>(from, to, padded_size(from.columns));
  }
  static HWY_INLINE Matrix along_rows(Matrix from, float* to) {
    return pair_along_rows<float>(as_rows(from), to, from.stride);
  }
  static HWY_INLINE Matrix down_columns(Matrix from) {
    return pair_adjacent_rows<float>(as_rows(from), from.data, from.stride);
  }
  static HWY_INLINE Rows as_rows(Matrix from) { return {from.data, DType::f32, from.rows, from.columns, from.stride}; }
};

// This rounds as InPairs does, and gives oneDNN plain bf16 rows. Depths are padded with zeros to those of AMX's tiles.
struct ThroughOneDnn {
  static constexpr int64_t kTileHeight = 16;
  static constexpr int64_t kTileDepth = 32;

  template <typename Source>
  static HWY_INLINE Matrix along_rows(Source from, float* to) {
    return InPairs::along_rows(from, to);
  }
  static HWY_INLINE Matrix down_columns(Rows from, float* to) { return with_zero_rows(along_rows(from, to)); }
  static HWY_INLINE Matrix down_columns(Matrix from) { return with_zero_rows(along_rows(from, from.data)); }
  static HWY_INLINE Matrix with_zero_rows(Matrix pairs) {
    const int64_t rows = round_up(pairs.rows, kTileDepth);
    std::fill(pairs.row(pairs.rows), pairs.row(rows), 0.F);
    return {pairs.data, rows, pairs.columns, pairs.stride};
  }

  // The rows that fill no tile are a product of their own, which keeps the shapes few.
  static HWY_INLINE void multiply_blocks(LeftOperand a, Matrix b, Matrix out, bool accumulate) {
    const bool is_transposed = a.depth_stride != 1;
    const std::array<int64_t, 2> a_strides{is_transposed ? 1 : 2 * a.row_stride,
                                           is_transposed ? 2 * a.depth_stride : 1};
    const int64_t whole = out.rows / kTileHeight * kTileHeight;
    for (const auto& [first, rows] : {std::pair(int64_t{0}, whole), std::pair(whole, out.rows - whole)}) {
      if (rows == 0) continue;
      const BlockProduct product{BlockProduct::bf16_to_fp32, rows,       b.rows,    out.columns, a_strides,
                                 {2 * b.stride, 1},          out.stride, accumulate};
      product.run(reinterpret_cast<const Bf16*>(a.data) + first * a_strides[0], b.data, out.row(first));
    }
  }
};

// Calls `body` with the fastest of them for activations of this type.
template <typename Body>
HWY_INLINE void with_fastest_product([[maybe_unused]] DType type, const Body& body) {
  if constexpr (kHasPairProduct) {
    if (type == DType::bf16) return body(InPairs{});
  } else if constexpr (kHasOneDnn && kLanes == kWidestVector) {
    static const bool has_bf16 = multiplies_natively(DType::bf16);
    if (type == DType::bf16 && has_bf16) return body(ThroughOneDnn{});
  }
  body(InFp32{});
}

// Returns one head of `count` tokens, as [token, head size].
HWY_INLINE Rows rows_of_head(const Heads& heads, int64_t head, int64_t first, int64_t count) {
  return Rows{heads.data, heads.dtype, heads.tokens, heads.heads * heads.size, heads.stride}.block(
      first, count, head * heads.size, heads.size);
}

// Loads the block's heads as [column, padded size]. Both dimensions are padded with zeros.
HWY_INLINE Matrix load_columns(const QueryBlock& block, const Heads& from, float* to) {
  const int64_t padded = padded_size(from.size);
  const Matrix loaded{to, round_up(block.columns, kLanes), padded, padded};
  with_type(from.dtype, [&]<typename T>(T) HWY_ATTR {
    for (int64_t column = 0; column < block.columns; ++column) {
      float* target = loaded.row(column);
      convert(from.at<T>(block.token[column], block.head[column]), from.size, target);
      std::fill(target + from.size, target + padded, 0.F);
    }
  });
  std::fill(loaded.row(block.columns), loaded.row(loaded.rows), 0.F);
  return loaded;
}

// Returns loaded heads as the right operand of a product with keys or values: [head size, column].
template <typename Product>
HWY_INLINE Matrix transposed_operand(Matrix loaded, int64_t size, float* to) {
  transpose(loaded, to, kStride);
  return Product::down_columns(Matrix{to, size, loaded.rows, kStride});
}

// Transposes `from`, which is [padded size, column], into `staged`, and stores each column times its scale.
HWY_INLINE void store_columns(const QueryBlock& block, float* from, const float* scales, float* staged,
                              const Heads& to) {
  const int64_t padded = padded_size(to.size);
  transpose({from, padded, round_up(block.columns, kLanes), kStride}, staged, padded);
  with_type(to.dtype, [&]<typename T>(T) HWY_ATTR {
    for (int64_t column = 0; column < block.columns; ++column, staged += padded) {
      convert_scaled(staged, to.size, scales[column], to.at<T>(block.token[column], block.head[column]));
    }
  });
}

// Scores are left unscaled, and the softmax multiplies them by the factor that this returns. A softcap must come after
// the scale, so it applies both.
HWY_INLINE float apply_softcap(Matrix scores, const AttentionProblem& problem) {
  if (problem.softcap == 0) return problem.scale;
  for (int64_t key = 0; key < scores.rows; ++key) {
    for (float* score = scores.row(key); score < scores.row(key) + scores.columns; score += kLanes)
      FullVector{}.store(softcapped(FullVector{}.load(score) * splat(problem.scale), problem.softcap), score);
  }
  return 1;
}

// Applies the causal mask and the sliding window.
HWY_INLINE void apply_mask(const QueryBlock& block, int64_t first, Matrix scores) {
  for (int64_t key = first; key < first + scores.rows; ++key) {
    if (key >= block.first_key[kColumns - 1] && key <= block.last_key[0]) continue;
    const auto index = hn::Set(kInts, static_cast<int32_t>(key));
    for (int64_t column = 0; column < scores.columns; column += kLanes) {
      const auto masked = hn::Or(hn::Lt(index, hn::LoadU(kInts, block.first_key + column)),
                                 hn::Gt(index, hn::LoadU(kInts, block.last_key + column)));
      float* score = scores.row(key - first) + column;
      FullVector{}.store(hn::IfThenElse(hn::RebindMask(kFloats, masked), splat(-INFINITY), FullVector{}.load(score)),
                         score);
    }
  }
}

}  // namespace braid::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
