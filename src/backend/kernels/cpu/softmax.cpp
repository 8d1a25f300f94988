#include "backend/kernels/cpu/softmax.h"

#include <algorithm>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/kernels/cpu/softmax.cpp"
#include <hwy/foreach_target.h>

#include "backend/kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::kernels::cpu::HWY_NAMESPACE {

void weigh_logits(std::span<const float> logits, float highest, float temperature, float* weights) {
  const Vec divisor = splat(std::max(temperature, std::numeric_limits<float>::min()));
  for_lanes(std::ssize(logits), [&](int64_t i, auto lanes) HWY_ATTR {
    lanes.store(exp_of_negative((lanes.load(logits.data() + i) - splat(highest)) / divisor), weights + i);
  });
}

void convert_logits(Rows logits, float* to) {
  with_type(logits.dtype, [&]<typename T>(T) HWY_ATTR { convert(logits.row<T>(0), logits.columns, to); });
}

}  // namespace braid::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::kernels::cpu {

HWY_EXPORT(weigh_logits);
HWY_EXPORT(convert_logits);

void upcast_logits(Rows logits, float* to) {
  HWY_DYNAMIC_DISPATCH(convert_logits)(logits, to);
}

void softmax_weights(std::span<const float> logits, float highest, float temperature, float* weights) {
  HWY_DYNAMIC_DISPATCH(weigh_logits)(logits, highest, temperature, weights);
}

}  // namespace braid::kernels::cpu
#endif
