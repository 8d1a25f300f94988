#pragma once

#include "backend/kernels/cuda/quantisers.h"

// What comes before and after cuBLASLt's int8 GEMM. A thread block handles one row, and its second pass finds
// the row in cache.
namespace braid::kernels::cuda {

// Returns this thread's kWide values of the rotated row, without kHadamardNorm. The whole warp must call this.
template <typename T, int N>
__device__ Floats<kWide> load_rotated(const Rows& values, int64_t first) {
  Floats<kWide> own{};
  each<kWide / N>([&](int pack) {
    const int64_t column = first + int64_t{pack} * N;
    if (column >= values.columns) return;
    const Floats<N> loaded = load<N>(values.row<T>(blockIdx.x) + column);
    each<N>([&](int i) { own[pack * N + i] = loaded[i]; });
  });
  each<3>([&](int level) {
    const int distance = 1 << level;
    const Floats<kWide> before = own;
    const float lane_sign = (threadIdx.x & distance) != 0 ? -1 : 1;
    each<kWide>([&](int i) {
      const float mixed = before[i ^ distance] + ((i & distance) != 0 ? -before[i] : before[i]);
      own[i] = fmaf(lane_sign, mixed, __shfl_xor_sync(~0U, mixed, distance));
    });
  });
  return own;
}

template <typename T, int N>
__global__ void encode_int8_rows_kernel(Rows values, uint8_t* codes, float* scales) {
  const int64_t padded = round_up(values.columns, kHadamardSize);
  const auto for_rotated = [&](const auto& body) {
    for (int64_t done = 0; done < padded; done += int64_t{blockDim.x} * kWide) {
      const int64_t first = done + int64_t{threadIdx.x} * kWide;
      const Floats<kWide> rotated = load_rotated<T, N>(values, first);
      if (first < padded) body(first, rotated);
    }
  };
  AbsMax absmax;
  for_rotated([&](int64_t, const Floats<kWide>& rotated) { each<kWide>([&](int i) { absmax.include(rotated[i]); }); });
  const float step =
      AbsMax{block_reduce(absmax.largest, Largest()), block_reduce(absmax.nan_unless_finite, Sum())}.scale(
          largest_code(8));
  if (threadIdx.x == 0) scales[blockIdx.x] = step * kHadamardNorm;
  const float inverse = 1 / step;
  for_rotated([&](int64_t first, const Floats<kWide>& rotated) {
    store<kWide>(reinterpret_cast<int8_t*>(codes) + blockIdx.x * padded + first,
                 [&](int i) { return IsNaN(step) ? 0 : rintf(rotated[i] * inverse); });
  });
}

template <typename T, int N>
__global__ void scale_sums_kernel(const int32_t* sums, int64_t stride, const float* row_scales,
                                  const float* column_scales, Rows out, bool accumulate) {
  const float row_scale = row_scales[blockIdx.x];
  for_packs<N>(out.columns, [&](int64_t column) {
    T* results = out.row<T>(blockIdx.x) + column;
    const Floats<N> values = load<N>(sums + blockIdx.x * stride + column);
    const Floats<N> scales = load<N>(column_scales + column);
    const Floats<N> so_far = accumulate ? load<N>(results) : Floats<N>{};
    store<N>(results, [&](int i) { return fmaf(values[i] * scales[i], row_scale, so_far[i]); });
  });
}

inline void encode_int8_rows(Rows values, uint8_t* codes, float* scales) {
  with_packs(values.dtype, std::tie(values), [&]<typename T, int N>() {
    launch(encode_int8_rows_kernel<T, N>, values.rows, threads_for(ceil_div(values.columns, kWide)), values, codes,
           scales);
  });
}

inline void scale_sums(const int32_t* sums, int64_t stride, const float* row_scales, const float* column_scales,
                       Rows out, bool accumulate) {
  with_packs(out.dtype, std::tie(out), [&]<typename T, int N>() {
    launch(scale_sums_kernel<T, N>, out.rows, threads_for(out.columns / N), sums, stride, row_scales, column_scales,
           out, accumulate);
  });
}

}  // namespace braid::kernels::cuda
