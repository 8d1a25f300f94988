#pragma once

#include "backend/kernels/cuda/packs.h"

// cuBLASLt's fp8 GEMM needs the depth of both operands to be contiguous, so backward transposes them as it quantises.
// Quantising an operand takes two passes: one for the columns' scales, and one for the codes.
namespace braid::kernels::cuda {

// A thread's part of the matrix: kFp8Multiple rows of one pack. A warp is 8 parts high and 4 wide, so that both its
// reads along rows and its writes along columns fill whole sectors.
template <int N>
struct ColumnPart {
  static constexpr int kRows = kFp8Multiple;
  static constexpr int kLanesDown = 8;
  static constexpr int kThreads = 128;
  static constexpr int64_t kBlockRows = int64_t{kRows} * kLanesDown;
  static constexpr int64_t kBlockColumns = int64_t{kThreads / kLanesDown} * N;

  static int64_t blocks(const Rows& values) {
    return ceil_div(values.rows, kBlockRows) * ceil_div(values.columns, kBlockColumns);
  }

  __device__ explicit ColumnPart(const Rows& values) {
    const auto across = static_cast<unsigned>(ceil_div(values.columns, kBlockColumns));
    row = blockIdx.x / across * kBlockRows + int64_t{threadIdx.x % kLanesDown} * kRows;
    column = blockIdx.x % across * kBlockColumns + int64_t{threadIdx.x / kLanesDown} * N;
  }

  // Returns zeros outside the matrix.
  template <typename T>
  __device__ Floats<N> read(const Rows& values, int i) const {
    return row + i < values.rows && column < values.columns ? load<N>(values.row<T>(row + i) + column) : Floats<N>{};
  }

  int64_t row;
  int64_t column;
};

// Magnitudes are compared as their bits, which are in the same order and put NaN above infinity.
template <typename T, int N>
__global__ void largest_of_columns_kernel(Rows values, uint32_t* largest) {
  using Part = ColumnPart<N>;
  const Part part(values);
  uint32_t own[N]{};
  each<Part::kRows>([&](int row) {
    const Floats<N> loaded = part.template read<T>(values, row);
    each<N>([&](int i) { own[i] = std::max(own[i], bits_of(loaded[i]) & 0x7FFFFFFFU); });
  });
  each<N>([&](int i) {
    const float of_team = team_reduce(Part::kLanesDown, from_bits(own[i]),
                                      [](float a, float b) { return bits_of(a) > bits_of(b) ? a : b; });
    if (threadIdx.x % Part::kLanesDown == 0 && part.column < values.columns)
      atomicMax(largest + part.column + i, bits_of(of_team));
  });
}

// Returns the least power of two that brings `largest` into fp8's range, or NaN if that is not finite.
__device__ inline float power_of_two_scale(float largest) {
  const float least = fmaxf(largest / kLargestFp8, kMinScale);
  return fmaf(largest, 0, from_bits((bits_of(least) + 0x7FFFFFU) & 0x7F800000U));
}

template <typename T, int N>
__global__ void encode_fp8_columns_kernel(Rows values, const uint32_t* largest, uint8_t* codes, float* scales) {
  using Part = ColumnPart<N>;
  const Part part(values);
  if (part.row >= values.rows || part.column >= values.columns) return;
  Floats<N> inverses{};
  each<N>([&](int i) {
    const float scale = power_of_two_scale(from_bits(largest[part.column + i]));
    if (part.row == 0) scales[part.column + i] = scale;
    inverses[i] = 1 / scale;
  });
  Pack<uint32_t, Part::kRows / 4> words[N]{};
  each<Part::kRows>([&](int row) {
    const Floats<N> loaded = part.template read<T>(values, row);
    each<N>([&](int i) { words[i][row / 4] |= uint32_t{to_fp8(loaded[i] * inverses[i])} << (row % 4 * 8); });
  });
  const int64_t padded = round_up(values.rows, Part::kRows);
  each<N>([&](int i) { store_16_bytes(codes + (part.column + i) * padded + part.row, &words[i]); });
}

inline void encode_fp8_columns(Rows values, uint8_t* codes, float* scales, uint32_t* largest) {
  with_packs(values.dtype, std::tie(values), [&]<typename T, int N>() {
    using Part = ColumnPart<N>;
    launch(largest_of_columns_kernel<T, N>, Part::blocks(values), Part::kThreads, values, largest);
    launch(encode_fp8_columns_kernel<T, N>, Part::blocks(values), Part::kThreads, values, largest, codes, scales);
  });
}

}  // namespace braid::kernels::cuda
