#pragma once

#include "backend/kernels/cuda/packs.h"

namespace braid::kernels::cuda {

// RandomKey::uniform is compared as an integer, since most GPUs are slow at fp64.
template <typename T, int N>
__global__ void dropout_kernel(Rows x, const int64_t* row_keys, uint64_t salt, uint64_t threshold, float scale,
                               Rows out) {
  const RandomKey key(row_keys[blockIdx.x] ^ salt);
  for_packs<N>(x.columns, [&](int64_t column) {
    const Floats<N> values = load<N>(x.row<T>(blockIdx.x) + column);
    store<N>(out.row<T>(blockIdx.x) + column,
             [&](int i) { return values[i] * (key.bits(column + i) >> 11 < threshold ? 0 : scale); });
  });
}

template <typename T>
__global__ void draw_kernel(RandomKey key, int64_t first, bool normal, double scale, Rows out) {
  const int64_t i = thread_in_grid();
  if (i >= out.columns) return;
  const double value = normal ? key.normal(first + i) : 2 * key.uniform(first + i) - 1;
  out.row<T>(0)[i] = static_cast<T>(static_cast<float>(scale * value));
}

inline void dropout(Rows x, const int64_t* row_keys, uint64_t salt, double rate, Rows out) {
  with_packs(x.dtype, std::tie(x, out), [&]<typename T, int N>() {
    launch(dropout_kernel<T, N>, x.rows, threads_for(x.columns / N), x, row_keys, salt,
           static_cast<uint64_t>(std::ceil(rate * 0x1p53)), static_cast<float>(1 / (1 - rate)), out);
  });
}

inline void draw(RandomKey key, int64_t first, bool normal, double scale, Rows out) {
  with_type(out.dtype, [&]<typename T>(T) {
    launch(draw_kernel<T>, ceil_div(out.columns, kMaxThreads), kMaxThreads, key, first, normal, scale, out);
  });
}

}  // namespace braid::kernels::cuda
