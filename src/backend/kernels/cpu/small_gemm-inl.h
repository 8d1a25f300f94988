// Highway includes this once for each target, so the guard toggles.
#if defined(BRAID_SMALL_GEMM_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BRAID_SMALL_GEMM_INL_H
#undef BRAID_SMALL_GEMM_INL_H
#else
#define BRAID_SMALL_GEMM_INL_H
#endif

#include "backend/kernels/cpu/simd-inl.h"

// Products and transposes of matrices that fit in the cache, on one thread. They hold fp32 values, or bf16 pairs.
HWY_BEFORE_NAMESPACE();
namespace braid::kernels::cpu::HWY_NAMESPACE {

// A tile's accumulators, one row of b and one broadcast value must fit in the registers: 16 up to AVX2, else 32.
constexpr int kTileRows = 6;
constexpr int kTileVectors = HWY_ARCH_X86 && kLanes < 16 ? 2 : 4;

// The left operand is read one element at a time, so it may be row-major or column-major.
struct LeftOperand {
  const float* data;
  int64_t row_stride;
  int64_t depth_stride;
};

HWY_INLINE LeftOperand as_stored(Matrix a) {
  return {a.data, a.stride, 1};
}

HWY_INLINE LeftOperand transposed(Matrix a) {
  return {a.data, 1, a.stride};
}

struct Fp32Product {
  static HWY_INLINE Vec broadcast(const float* value) { return splat(*value); }
  static HWY_INLINE Vec multiply_add(Vec a, Vec b, Vec sum) { return hn::MulAdd(a, b, sum); }
};

template <typename Product, int kRows, int kVectors>
HWY_INLINE void multiply_tile(LeftOperand a, Matrix b, float* out, int64_t out_stride, bool accumulate) {
  constexpr FullVector lanes;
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
      const Vec left = Product::broadcast(a.data + row * a.row_stride);
      for (int v = 0; v < kVectors; ++v) sums[row][v] = Product::multiply_add(left, right[v], sums[row][v]);
    }
  }
  for (int row = 0; row < kRows; ++row) {
    for (int v = 0; v < kVectors; ++v) lanes.store(sums[row][v], out + row * out_stride + v * kLanes);
  }
}

// Multiplies one strip of columns, using the tallest tiles that fit in the remaining rows.
template <typename Product, int kRows, int kVectors>
HWY_NOINLINE void multiply_strip(LeftOperand a, Matrix b, Matrix out, bool accumulate) {
  for (; out.rows >= kRows; out.rows -= kRows, out.data += kRows * out.stride, a.data += kRows * a.row_stride) {
    multiply_tile<Product, kRows, kVectors>(a, b, out.data, out.stride, accumulate);
  }
  if constexpr (kRows > 1) {
    if (out.rows > 0) multiply_strip<Product, kRows - 1, kVectors>(a, b, out, accumulate);
  }
}

// out (+)= a b, for matrices that are in cache and a whole number of vectors wide.
template <typename Product = Fp32Product, int kVectors = kTileVectors>
HWY_INLINE void multiply(LeftOperand a, Matrix b, Matrix out, bool accumulate) {
  constexpr int64_t kWidth = kVectors * kLanes;
  for (; out.columns >= kWidth; out.columns -= kWidth, out.data += kWidth, b.data += kWidth) {
    // A strip of one vector needs taller tiles, to have enough sums in flight.
    multiply_strip<Product, kVectors == 1 ? 2 * kTileRows : kTileRows, kVectors>(a, b, out, accumulate);
  }
  if constexpr (kVectors > 1) multiply<Product, kVectors / 2>(a, b, out, accumulate);
}

// Each round moves the square's even lanes to the first half of its vectors, and its odd lanes to the second.
HWY_INLINE void transpose(Vec (&square)[kLanes]) {
  HWY_UNROLL(4)
  for (int64_t step = 1; step < kLanes; step *= 2) {
    Vec next[kLanes];
    for (int64_t i = 0; i < kLanes / 2; ++i) {
      next[i] = hn::ConcatEven(kFloats, square[2 * i + 1], square[2 * i]);
      next[i + kLanes / 2] = hn::ConcatOdd(kFloats, square[2 * i + 1], square[2 * i]);
    }
    for (int64_t i = 0; i < kLanes; ++i) square[i] = next[i];
  }
}

// Transposes a matrix whose sides are whole numbers of vectors, one square at a time.
HWY_INLINE void transpose(Matrix from, float* to, int64_t to_stride) {
  for (int64_t row = 0; row < from.rows; row += kLanes) {
    for (int64_t column = 0; column < from.columns; column += kLanes) {
      Vec square[kLanes];
      for (int64_t i = 0; i < kLanes; ++i) square[i] = FullVector{}.load(from.row(row + i) + column);
      transpose(square);
      for (int64_t i = 0; i < kLanes; ++i) FullVector{}.store(square[i], to + (column + i) * to_stride + row);
    }
  }
}

}  // namespace braid::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
