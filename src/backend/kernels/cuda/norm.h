#pragma once

#include "backend/kernels/cuda/fp8_rows.h"

// RMSNorm. A thread block handles one row at a time, and its second pass finds the row in cache.
namespace braid::kernels::cuda {

template <typename T, int N>
__device__ Floats<N> load_weights(const NormWeight& weight, int64_t column) {
  Floats<N> weights = load<N>(weight.values.row<T>(0) + column);
  each<N>([&](int i) { weights[i] += weight.offset; });
  return weights;
}

template <typename T, int N>
__global__ void rms_norm_kernel(Rows x, Rows branch, NormWeight weight, Rows out, Fp8Rows copy) {
  const int64_t row = blockIdx.x;
  float squares = 0;
  for_packs<N>(x.columns, [&](int64_t column) {
    Floats<N> values = load<N>(x.row<T>(row) + column);
    if (branch) {
      const Floats<N> addend = load<N>(branch.row<T>(row) + column);
      values = store<N>(branch.row<T>(row) + column, [&](int i) { return addend[i] + values[i]; });
    }
    each<N>([&](int i) { squares += values[i] * values[i]; });
  });
  const float scale = 1 / sqrtf(block_reduce(squares, Sum()) / static_cast<float>(x.columns) + weight.epsilon);
  const T* input = branch ? branch.row<T>(row) : x.row<T>(row);
  for_packs<N>(x.columns, [&](int64_t column) {
    const Floats<N> values = load<N>(input + column);
    const Floats<N> weights = load_weights<T, N>(weight, column);
    store<N>(out.row<T>(row) + column, [&](int i) { return normalised(values[i], scale, weights[i]); });
  });
  if (copy) encode_fp8_row<T, N>(out, copy);
}

// The reductions over a whole vector that RMSNorm's backward needs.
struct NormSums {
  float squares = 0;
  float dot_with_x = 0;

  __device__ void add(float gradient, float x, float weight) {
    squares += x * x;
    dot_with_x += gradient * weight * x;
  }
  __device__ float scale(int64_t size, float epsilon) const {
    return 1 / sqrtf(squares / static_cast<float>(size) + epsilon);
  }
  __device__ float correction(int64_t size, float inverse_rms) const {
    return dot_with_x / static_cast<float>(size) * inverse_rms * inverse_rms;
  }
};

template <int N>
__device__ void add_weight_gradient(float* partial, const Floats<N>& gradient, const Floats<N>& x, float scale) {
  const Floats<N> so_far = load<N>(partial);
  store<N>(partial, [&](int i) { return so_far[i] + gradient[i] * (x[i] * scale); });
}

template <typename T, int N>
__global__ void rms_norm_backward_kernel(Rows gradient, Rows x, NormWeight weight, Rows residual, Matrix partials) {
  for (int64_t row = blockIdx.x; row < x.rows; row += gridDim.x) {
    const auto for_operands = [&](const auto& body) {
      for_packs<N>(x.columns, [&](int64_t column) {
        body(column, load<N>(gradient.row<T>(row) + column), load<N>(x.row<T>(row) + column),
             load_weights<T, N>(weight, column));
      });
    };
    NormSums sums;
    for_operands([&](int64_t, const Floats<N>& incoming, const Floats<N>& values, const Floats<N>& weights) {
      each<N>([&](int i) { sums.add(incoming[i], values[i], weights[i]); });
    });
    sums = {block_reduce(sums.squares, Sum()), block_reduce(sums.dot_with_x, Sum())};
    const float scale = sums.scale(x.columns, weight.epsilon);
    const float correction = sums.correction(x.columns, scale);
    for_operands([&](int64_t column, const Floats<N>& incoming, const Floats<N>& values, const Floats<N>& weights) {
      const Floats<N> passed = residual ? load<N>(residual.row<T>(row) + column) : Floats<N>{};
      if (partials) add_weight_gradient(partials.row(blockIdx.x) + column, incoming, values, scale);
      store<N>(gradient.row<T>(row) + column,
               [&](int i) { return norm_gradient(incoming[i], values[i], scale, weights[i], correction) + passed[i]; });
    });
  }
}

// Returns enough rows of partial sums to occupy a large GPU, and few enough to stay in its cache.
inline int64_t partial_rows(int64_t vectors, int64_t size) {
  return std::max<int64_t>(1, std::min(vectors, (1 << 21) / size));
}

inline void rms_norm_to_fp8(Rows x, Rows branch, NormWeight weight, Rows out, Fp8Rows copy) {
  with_packs(x.dtype, std::tie(x, branch, weight.values, out), [&]<typename T, int N>() {
    launch(rms_norm_kernel<T, N>, x.rows, threads_for(x.columns / N), x, branch, weight, out, copy);
  });
}

inline void rms_norm(Rows x, Rows branch, NormWeight weight, Rows out) {
  rms_norm_to_fp8(x, branch, weight, out, {});
}

inline void rms_norm_backward(Rows gradient, Rows x, NormWeight weight, Rows residual, Matrix partials) {
  with_packs(x.dtype, std::tie(gradient, x, weight.values, residual, partials), [&]<typename T, int N>() {
    launch(rms_norm_backward_kernel<T, N>, partials ? partials.rows : x.rows, threads_for(x.columns / N), gradient, x,
           weight, residual, partials);
  });
}

}  // namespace braid::kernels::cuda
