// Highway includes this once for each target, so the guard toggles.
#if defined(BRAID_ATTENTION_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BRAID_ATTENTION_INL_H
#undef BRAID_ATTENTION_INL_H
#else
#define BRAID_ATTENTION_INL_H
#endif

#include "kernels/cpu/attention_block.h"
#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::kernels::cpu::HWY_NAMESPACE {

// A tile's sums, one row of b and one broadcast must fit in the registers: 16 of them up to AVX2, else 32.
constexpr int kTileRows = 6;
constexpr int kTileVectors = HWY_ARCH_X86 && kLanes < 16 ? 2 : 4;

// The left factor is read one element at a time, so it may lie either way round.
struct Scalars {
  const float* data;
  int64_t row_stride;
  int64_t depth_stride;
};

template <int kRows, int kVectors>
HWY_INLINE void multiply_tile(Scalars a, Matrix b, float* out, int64_t out_stride, bool accumulate) {
  constexpr Whole lanes;
  Vec sums[kRows][kVectors];
  for (int row = 0; row < kRows; ++row) {
    for (int v = 0; v < kVectors; ++v) {
      sums[row][v] = accumulate ? lanes.load(out + row * out_stride + v * kLanes) : splat(0);
    }
  }
  for (int64_t depth = 0; depth < b.rows; ++depth, a.data += a.depth_stride, b.data += b.stride) {
    Vec right[kVectors];
    for (int v = 0; v < kVectors; ++v) right[v] = lanes.load(b.data + v * kLanes);
    for (int row = 0; row < kRows; ++row) {
      const Vec left = splat(a.data[row * a.row_stride]);
      for (int v = 0; v < kVectors; ++v) sums[row][v] = hn::MulAdd(left, right[v], sums[row][v]);
    }
  }
  for (int row = 0; row < kRows; ++row) {
    for (int v = 0; v < kVectors; ++v) lanes.store(sums[row][v], out + row * out_stride + v * kLanes);
  }
}

// One strip of columns, in the tallest tiles that still fit.
template <int kRows, int kVectors>
HWY_NOINLINE void multiply_strip(Scalars a, Matrix b, Matrix out, bool accumulate) {
  for (; out.rows >= kRows; out.rows -= kRows, out.data += kRows * out.stride, a.data += kRows * a.row_stride) {
    multiply_tile<kRows, kVectors>(a, b, out.data, out.stride, accumulate);
  }
  if constexpr (kRows > 1) {
    if (out.rows > 0) multiply_strip<kRows - 1, kVectors>(a, b, out, accumulate);
  }
}

// out (+)= a b, for matrices that are in cache and a whole number of vectors wide.
template <int kVectors = kTileVectors>
HWY_INLINE void multiply(Scalars a, Matrix b, Matrix out, bool accumulate) {
  constexpr int64_t kWidth = kVectors * kLanes;
  for (; out.columns >= kWidth; out.columns -= kWidth, out.data += kWidth, b.data += kWidth) {
    multiply_strip<kTileRows, kVectors>(a, b, out, accumulate);
  }
  if constexpr (kVectors > 1) multiply<kVectors / 2>(a, b, out, accumulate);
}

// Side by side: in the fused QKV matrix they are often a multiple of 4 KiB apart, and would share one set of L1.
HWY_INLINE void load_keys(const Heads& from, int64_t first, int64_t count, int64_t head, float* to) {
  with_type(from.dtype, [&]<typename T>(T) HWY_ATTR {
    for (int64_t key = 0; key < count; ++key) convert(from.at<T>(first + key, head), from.size, to + key * from.size);
  });
}

// As [column, padded size], with zeros for padding.
HWY_INLINE void load_columns(const QueryBlock& block, const Heads& from, float scale, float* to) {
  const int64_t padded = padded_size(from.size);
  with_type(from.dtype, [&]<typename T>(T) HWY_ATTR {
    for (int64_t column = 0; column < block.columns; ++column) {
      const T* source = from.at<T>(block.token[column], block.head[column]);
      float* target = to + column * padded;
      for_lanes(from.size, [&](int64_t i, auto lanes)
                               HWY_ATTR { lanes.store(lanes.load(source + i) * splat(scale), target + i); });
      std::fill(target + from.size, target + padded, 0.F);
    }
  });
}

// From [column, padded size] to [size, column].
HWY_INLINE void transpose_columns(const QueryBlock& block, const float* from, int64_t size, float* to) {
  for (int64_t column = 0; column < round_up(block.columns, kWidestVector); ++column, from += padded_size(size)) {
    for (int64_t i = 0; i < size; ++i) to[i * kStride + column] = column < block.columns ? from[i] : 0;
  }
}

// One column of [size, column], by way of `staged`.
HWY_INLINE void store_column(const QueryBlock& block, const float* from, int64_t column, float scale, float* staged,
                             const Heads& to) {
  for (int64_t i = 0; i < to.size; ++i) staged[i] = from[i * kStride + column] * scale;
  with_type(to.dtype, [&]<typename T>(T)
                          HWY_ATTR { convert(staged, to.size, to.at<T>(block.token[column], block.head[column])); });
}

// Applies the causal mask and the window.
HWY_INLINE void hide_unseen(const QueryBlock& block, int64_t first, int64_t count, int64_t width, float* scores) {
  for (int64_t key = first; key < first + count; ++key, scores += kStride) {
    if (key >= block.first_key[kColumns - 1] && key <= block.last_key[0]) continue;
    const auto index = hn::Set(kInts, static_cast<int32_t>(key));
    for (int64_t column = 0; column < width; column += kLanes) {
      const auto unseen = hn::Or(hn::Lt(index, hn::LoadU(kInts, block.first_key + column)),
                                 hn::Gt(index, hn::LoadU(kInts, block.last_key + column)));
      const Vec score = Whole{}.load(scores + column);
      Whole{}.store(hn::IfThenElse(hn::RebindMask(kFloats, unseen), splat(-INFINITY), score), scores + column);
    }
  }
}

}  // namespace braid::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
