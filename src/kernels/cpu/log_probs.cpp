#include <algorithm>
#include <cmath>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/log_probs.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::kernels::cpu::HWY_NAMESPACE {

float log_sum_exp(const float* logits, int64_t count) {
  const Vec nothing = splat(-INFINITY);
  Vec largest = nothing;
  for_lanes(count,
            [&](int64_t i, auto lanes) HWY_ATTR { largest = hn::Max(largest, lanes.load_or(nothing, logits + i)); });
  const float peak = hn::ReduceMax(kFloats, largest);

  // In blocks: one fp32 sum would lose a vocabulary's many tiny terms beside the peak's 1.
  constexpr int64_t kBlock = 512;
  double total = 0;
  for (int64_t block = 0; block < count; block += kBlock) {
    Vec sum = splat(0);
    for_lanes(std::min(kBlock, count - block), [&](int64_t i, auto lanes) HWY_ATTR {
      sum = sum + exp_of_negative(lanes.load_or(nothing, logits + block + i) - splat(peak));
    });
    total += hn::ReduceSum(kFloats, sum);
  }
  return static_cast<float>(peak + std::log(total));
}

void scale_softmax(float* logits, int64_t count, float log_sum, float scale) {
  for_lanes(count, [&](int64_t i, auto lanes) HWY_ATTR {
    lanes.store(exp_of_negative(lanes.load(logits + i) - splat(log_sum)) * splat(scale), logits + i);
  });
}

}  // namespace braid::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::kernels::cpu {

HWY_EXPORT(log_sum_exp);
HWY_EXPORT(scale_softmax);

void log_probs(Matrix logits, const int64_t* targets, float* log_sums, float* out) {
  parallel_tasks(logits.rows, [&](int, int64_t row) {
    log_sums[row] = HWY_DYNAMIC_DISPATCH(log_sum_exp)(logits.row(row), logits.columns);
    out[row] = logits.row(row)[targets[row]] - log_sums[row];
  });
}

void log_probs_backward(Matrix logits, const int64_t* targets, const float* log_sums, const float* coefficients) {
  parallel_tasks(logits.rows, [&](int, int64_t row) {
    HWY_DYNAMIC_DISPATCH(scale_softmax)(logits.row(row), logits.columns, log_sums[row], -coefficients[row]);
    logits.row(row)[targets[row]] += coefficients[row];
  });
}

}  // namespace braid::kernels::cpu
#endif
