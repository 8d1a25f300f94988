#pragma once

#include <cfloat>

#include "backend/kernels/cuda/packs.h"

namespace braid::kernels::cuda {

// A row of logits does not stay in cache, so this reads it once: a thread rescales its sum as its maximum rises.
template <typename T, int N>
__global__ void log_probs_kernel(Rows logits, const int64_t* targets, float* log_sum_exps, float* out) {
  const int64_t row = blockIdx.x;
  float thread_max = -FLT_MAX;
  float sum = 0;
  for_packs<N>(logits.columns, [&](int64_t column) {
    const Floats<N> values = load<N>(logits.row<T>(row) + column);
    const float old_max = thread_max;
    each<N>([&](int i) { thread_max = fmaxf(thread_max, values[i]); });
    float pack_sum = 0;
    each<N>([&](int i) { pack_sum += exp_of_negative(values[i] - thread_max); });
    sum = sum * exp_of_negative(old_max - thread_max) + pack_sum;
  });
  const float row_max = block_reduce(thread_max, Largest());
  const float lse = row_max + logf(block_reduce(sum * exp_of_negative(thread_max - row_max), Sum()));
  if (threadIdx.x > 0) return;
  log_sum_exps[row] = lse;
  const int64_t target = targets[row];
  out[row] = logits.has_column(target) ? static_cast<float>(logits.row<T>(row)[target]) - lse : 0;
}

template <typename T, int N>
__global__ void log_probs_backward_kernel(Rows logits, const int64_t* targets, const float* log_sum_exps,
                                          const float* log_prob_gradients, float softcap) {
  const int64_t row = blockIdx.x;
  const int64_t target = targets[row];
  const float lse = log_sum_exps[row];
  const float log_prob_gradient = log_prob_gradients[row];
  for_packs<N>(logits.columns, [&](int64_t column) {
    T* place = logits.row<T>(row) + column;
    const Floats<N> values = load<N>(place);
    store<N>(place, [&](int i) {
      return logit_gradient(values[i], target - column == i ? 1 : 0, lse, log_prob_gradient, softcap);
    });
  });
}

inline void log_probs(Rows logits, const int64_t* targets, float* log_sum_exps, float* out) {
  with_packs(logits.dtype, std::tie(logits), [&]<typename T, int N>() {
    launch(log_probs_kernel<T, N>, logits.rows, threads_for(logits.columns / N), logits, targets, log_sum_exps, out);
  });
}

inline void log_probs_backward(Rows logits, const int64_t* targets, const float* log_sum_exps,
                               const float* log_prob_gradients, float softcap) {
  with_packs(logits.dtype, std::tie(logits), [&]<typename T, int N>() {
    launch(log_probs_backward_kernel<T, N>, logits.rows, threads_for(logits.columns / N), logits, targets, log_sum_exps,
           log_prob_gradients, softcap);
  });
}

}  // namespace braid::kernels::cuda
