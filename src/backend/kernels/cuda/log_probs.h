#pragma once

#include <cfloat>

#include "backend/kernels/cuda/packs.h"

namespace braid::kernels::cuda {

// A vocabulary's row does not stay in cache, so this reads it once: a thread rescales its sum as its peak rises.
template <typename T, int N>
__global__ void log_probs_kernel(Rows logits, const int64_t* targets, float* log_sum_exps, float* out) {
  const int64_t row = blockIdx.x;
  float peak = -FLT_MAX;
  float sum = 0;
  for_packs<N>(logits.columns, [&](int64_t column) {
    const Floats<N> values = load<N>(logits.row<T>(row) + column);
    const float before = peak;
    each<N>([&](int i) { peak = fmaxf(peak, values[i]); });
    float own = 0;
    each<N>([&](int i) { own += exp_of_negative(values[i] - peak); });
    sum = sum * exp_of_negative(before - peak) + own;
  });
  const float row_peak = over_block(peak, Largest());
  const float log_sum = row_peak + logf(over_block(sum * exp_of_negative(peak - row_peak), Sum()));
  if (threadIdx.x > 0) return;
  log_sum_exps[row] = log_sum;
  const int64_t target = targets[row];
  out[row] = logits.has_column(target) ? static_cast<float>(logits.row<T>(row)[target]) - log_sum : 0;
}

template <typename T, int N>
__global__ void log_probs_backward_kernel(Rows logits, const int64_t* targets, const float* log_sum_exps,
                                          const float* coefficients) {
  const int64_t row = blockIdx.x;
  const int64_t target = targets[row];
  const float log_sum = log_sum_exps[row];
  const float coefficient = coefficients[row];
  for_packs<N>(logits.columns, [&](int64_t column) {
    T* place = logits.row<T>(row) + column;
    const Floats<N> values = load<N>(place);
    store<N>(place,
             [&](int i) { return logit_gradient(values[i], target - column == i ? 1 : 0, log_sum, coefficient); });
  });
}

inline void log_probs(Rows logits, const int64_t* targets, float* log_sum_exps, float* out) {
  with_packs(logits.dtype, std::tie(logits), [&]<typename T, int N>() {
    launch(log_probs_kernel<T, N>, logits.rows, threads_for(logits.columns / N), logits, targets, log_sum_exps, out);
  });
}

inline void log_probs_backward(Rows logits, const int64_t* targets, const float* log_sum_exps,
                               const float* coefficients) {
  with_packs(logits.dtype, std::tie(logits), [&]<typename T, int N>() {
    launch(log_probs_backward_kernel<T, N>, logits.rows, threads_for(logits.columns / N), logits, targets, log_sum_exps,
           coefficients);
  });
}

}  // namespace braid::kernels::cuda
