#pragma once

#include "backend/kernels/cuda/quantisers.h"

namespace braid::kernels::cuda {

// Quantises the row of this thread block, which may just have written it, and so finds it in cache. The whole block
// must call this.
template <typename T, int N>
__device__ void encode_fp8_row(const Rows& values, const Fp8Rows& to) {
  const int64_t row = blockIdx.x;
  __syncthreads();
  AbsMax absmax;
  for_packs<N>(values.columns, [&](int64_t column) {
    const Floats<N> loaded = load<N>(values.row<T>(row) + column);
    each<N>([&](int i) { absmax.include(loaded[i]); });
  });
  const float scale =
      AbsMax{block_reduce(absmax.largest, Largest()), block_reduce(absmax.nan_unless_finite, Sum())}.scale(kLargestFp8);
  if (threadIdx.x == 0) to.scales[row] = scale;
  const float inverse = 1 / scale;
  for_packs<N>(values.columns, [&](int64_t column) {
    const Floats<N> loaded = load<N>(values.row<T>(row) + column);
    store<N>(to.codes + row * values.columns + column, [&](int i) { return to_fp8(loaded[i] * inverse); });
  });
}

template <typename T, int N>
__global__ void encode_fp8_rows_kernel(Rows values, Fp8Rows to) {
  encode_fp8_row<T, N>(values, to);
}

inline void encode_fp8_rows(Rows values, uint8_t* codes, float* scales) {
  with_packs(values.dtype, std::tie(values, codes), [&]<typename T, int N>() {
    launch(encode_fp8_rows_kernel<T, N>, values.rows, threads_for(values.columns / N), values, Fp8Rows{codes, scales});
  });
}

}  // namespace braid::kernels::cuda
