#include <algorithm>
#include <cmath>

#include "backend/kernels/cpu/kernels.h"
#include "backend/kernels/cpu/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/kernels/cpu/log_probs.cpp"
#include <hwy/foreach_target.h>

#include "backend/kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::kernels::cpu::HWY_NAMESPACE {

template <typename T>
HWY_INLINE float log_sum_exp(const T* logits, int64_t count) {
  const Vec minus_infinity = splat(-INFINITY);
  Vec largest = minus_infinity;
  for_lanes(count, [&](int64_t i, auto lanes)
                       HWY_ATTR { largest = hn::Max(largest, lanes.load_or(minus_infinity, logits + i)); });
  const float max_logit = hn::ReduceMax(kFloats, largest);

  // Sums in blocks: a single fp32 sum would lose a vocabulary's many tiny terms beside the largest one, which is 1.
  constexpr int64_t kBlock = 512;
  double total = 0;
  for (int64_t block = 0; block < count; block += kBlock) {
    Vec sum = splat(0);
    for_lanes(std::min(kBlock, count - block), [&](int64_t i, auto lanes) HWY_ATTR {
      sum = sum + exp_of_negative(lanes.load_or(minus_infinity, logits + block + i) - splat(max_logit));
    });
    total += hn::ReduceSum(kFloats, sum);
  }
  return static_cast<float>(max_logit + std::log(total));
}

void score_row(Rows logits, int64_t row, int64_t target, float& lse, float& log_prob) {
  with_type(logits.dtype, [&]<typename T>(T) HWY_ATTR {
    lse = log_sum_exp(logits.row<T>(row), logits.columns);
    log_prob = logits.has_column(target) ? hwy::ConvertScalarTo<float>(logits.row<T>(row)[target]) - lse : 0;
  });
}

void score_row_backward(Rows logits, int64_t row, int64_t target, float lse, float log_prob_gradient, float softcap) {
  with_type(logits.dtype, [&]<typename T>(T) HWY_ATTR {
    T* values = logits.row<T>(row);
    const bool has_target = logits.has_column(target);
    const Vec logit = has_target ? Tail{1}.load(values + target) : splat(0);
    const Vec at_target = logit_gradient(logit, splat(1), splat(lse), splat(log_prob_gradient), softcap);
    for_lanes(logits.columns, [&](int64_t i, auto lanes) HWY_ATTR {
      lanes.store(logit_gradient(lanes.load(values + i), splat(0), splat(lse), splat(log_prob_gradient), softcap),
                  values + i);
    });
    if (has_target) Tail{1}.store(at_target, values + target);
  });
}

}  // namespace braid::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::kernels::cpu {

HWY_EXPORT(score_row);
HWY_EXPORT(score_row_backward);

void log_probs(Rows logits, const int64_t* targets, float* log_sum_exps, float* out) {
  parallel_tasks(logits.rows, [&](int, int64_t row) {
    HWY_DYNAMIC_DISPATCH(score_row)(logits, row, targets[row], log_sum_exps[row], out[row]);
  });
}

void log_probs_backward(Rows logits, const int64_t* targets, const float* log_sum_exps, const float* log_prob_gradients,
                        float softcap) {
  parallel_tasks(logits.rows, [&](int, int64_t row) {
    HWY_DYNAMIC_DISPATCH(score_row_backward)(logits, row, targets[row], log_sum_exps[row], log_prob_gradients[row],
                                             softcap);
  });
}

}  // namespace braid::kernels::cpu
#endif
