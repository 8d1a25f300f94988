#pragma once

#include "backend/kernels/cuda/packs.h"

namespace braid::kernels::cuda {

// The thread block at the start of each run of equal indices sums the run. With no atomics, the order is fixed.
template <typename T, int N, typename Stored>
__global__ void add_sorted_rows_kernel(Rows addends, const int64_t* sorted, const int64_t* order, int64_t skipped,
                                       Rows table) {
  const int64_t first = blockIdx.x;
  const int64_t index = sorted[first];
  if (index == skipped || (first > 0 && sorted[first - 1] == index)) return;
  for_packs<N>(table.columns, [&](int64_t column) {
    Floats<N> sums{};
    for (int64_t at = first; at < addends.rows && sorted[at] == index; ++at) {
      const Floats<N> values = load<N>(addends.row<T>(order[at]) + column);
      each<N>([&](int i) { sums[i] += values[i]; });
    }
    const Floats<N> before = load<N>(table.row<Stored>(index) + column);
    store<N>(table.row<Stored>(index) + column, [&](int i) { return before[i] + sums[i]; });
  });
}

inline void add_sorted_rows(Rows addends, const int64_t* sorted, const int64_t* order, int64_t skipped, Rows table) {
  with_packs(addends.dtype, std::tie(addends, table), [&]<typename T, int N>() {
    with_type(table.dtype, [&]<typename Stored>(Stored) {
      launch(add_sorted_rows_kernel<T, N, Stored>, addends.rows, threads_for(table.columns / N), addends, sorted, order,
             skipped, table);
    });
  });
}

}  // namespace braid::kernels::cuda
