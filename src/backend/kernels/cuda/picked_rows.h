#pragma once

#include "backend/kernels/cuda/packs.h"

namespace braid::kernels::cuda {

template <typename T, int N>
__global__ void sum_picked_rows_kernel(Rows table, const int64_t* picks, int64_t count, Rows out) {
  const int64_t* own = picks + blockIdx.x * count;
  for_packs<N>(out.columns, [&](int64_t column) {
    Floats<N> sums{};
    for (int64_t pick = 0; pick < count; ++pick) {
      if (own[pick] < 0) continue;
      const Floats<N> values = load<N>(table.row<T>(own[pick]) + column);
      each<N>([&](int i) { sums[i] += values[i]; });
    }
    store<N>(out.row<T>(blockIdx.x) + column, [&](int i) { return sums[i]; });
  });
}

inline void sum_picked_rows(Rows table, const int64_t* picks, int64_t count, Rows out) {
  with_packs(out.dtype, std::tie(table, out), [&]<typename T, int N>() {
    launch(sum_picked_rows_kernel<T, N>, out.rows, threads_for(out.columns / N), table, picks, count, out);
  });
}

}  // namespace braid::kernels::cuda
