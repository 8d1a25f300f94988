#pragma once

#include "backend/kernels/cuda/quantisers.h"

// Decoding's products with quantised weights. A warp reads the records of a few outputs once, and multiplies them with
// every row of x.
namespace braid::kernels::cuda {

constexpr int kMostFewRows = few_rows_on_gpu(QuantType::nf4);
constexpr int kOutputsOfWarp = 2;
constexpr int kFewRowsThreads = 128;

template <typename T, int N>
__global__ void few_rows_kernel(Rows x, StoredMatrix weights, Rows out, bool accumulate) {
  const int64_t first_output = thread_in_grid() / kWarp * kOutputsOfWarp;
  const int64_t blocks = x.columns / kQuantBlock;
  const int lane = static_cast<int>(threadIdx.x % kWarp);
  float sums[kMostFewRows][kOutputsOfWarp]{};
  for (int64_t block = lane / BlockPart::kLanes; block < blocks; block += kWarp / BlockPart::kLanes) {
    BlockPart decoded[kOutputsOfWarp];
    each<kOutputsOfWarp>([&](int i) {
      const int64_t record = std::min(first_output + i, out.columns - 1) * blocks + block;
      decoded[i].read_weights(static_cast<const uint8_t*>(weights.data) + record * record_bytes(weights.quant_type),
                              weights.quant_type);
    });
    each<kMostFewRows>([&](int row) {
      if (row >= x.rows) return;
      BlockPart inputs;
      inputs.read<N>(x.row<T>(row) + block * kQuantBlock);
      each<kOutputsOfWarp>([&](int i) {
        each<2 * BlockPart::kQuad>([&](int at) { sums[row][i] += inputs.values[at] * decoded[i].values[at]; });
      });
    });
  }
  each<kMostFewRows>([&](int row) {
    if (row >= x.rows) return;
    each<kOutputsOfWarp>([&](int i) {
      const float sum = team_reduce(kWarp, sums[row][i], Sum());
      const int64_t output = first_output + i;
      if (lane > 0 || output >= out.columns) return;
      if (out.dtype == DType::f32) {
        out.row<float>(row)[output] = sum + (accumulate ? out.row<float>(row)[output] : 0);
      } else {
        out.row<T>(row)[output] = static_cast<T>(sum + (accumulate ? static_cast<float>(out.row<T>(row)[output]) : 0));
      }
    });
  });
}

inline void multiply_few_rows(Rows x, StoredMatrix weights, Rows out, bool accumulate, float* /*workspace*/) {
  with_packs(x.dtype, std::tie(x), [&]<typename T, int N>() {
    launch(few_rows_kernel<T, std::min(N, BlockPart::kQuad)>,
           ceil_div(out.columns, kOutputsOfWarp * kFewRowsThreads / kWarp), kFewRowsThreads, x, weights, out,
           accumulate);
  });
}

}  // namespace braid::kernels::cuda
