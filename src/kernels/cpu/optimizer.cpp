#include <algorithm>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/optimizer.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::kernels::cpu::HWY_NAMESPACE {

double add_squares(Rows values) {
  // Blocks are short enough for fp32, and their total is a double.
  constexpr int64_t kBlock = 4096;
  double total = 0;
  with_type(values.dtype, [&]<typename T>(T) HWY_ATTR {
    for (int64_t i = 0; i < values.columns; i += kBlock) {
      total += dot(values.row<T>(0) + i, values.row<T>(0) + i, std::min(kBlock, values.columns - i));
    }
  });
  return total;
}

template <typename T>
HWY_INLINE void update_from(const T* gradients, AdamWStep step, int64_t count, float* weights, float* first,
                            float* second) {
  for_lanes(count, [&](int64_t i, auto lanes) HWY_ATTR {
    const Vec gradient = lanes.load(gradients + i) * splat(step.gradient_scale);
    const Vec old_mean = lanes.load(first + i);
    const Vec mean = hn::MulAdd(gradient - old_mean, splat(step.one_minus_beta1), old_mean);
    const Vec square =
        hn::MulAdd(gradient * splat(step.one_minus_beta2), gradient, lanes.load(second + i) * splat(step.beta2));
    const Vec spread = hn::MulAdd(hn::Sqrt(square), splat(step.inverse_root_bias), splat(step.epsilon));
    lanes.store(mean, first + i);
    lanes.store(square, second + i);
    lanes.store(hn::NegMulAdd(splat(step.step_size), mean / spread, lanes.load(weights + i) * splat(step.keep)),
                weights + i);
  });
}

void update(AdamWStep step, Rows gradients, float* weights, float* first, float* second) {
  with_type(gradients.dtype, [&]<typename T>(T) HWY_ATTR {
    update_from(gradients.row<T>(0), step, gradients.columns, weights, first, second);
  });
}

}  // namespace braid::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::kernels::cpu {

HWY_EXPORT(add_squares);
HWY_EXPORT(update);

double sum_of_squares(Rows values) {
  const int64_t count = values.columns;
  constexpr int64_t kParts = 256;
  double parts[kParts];
  parallel_ranges(kParts, [&](int, int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; ++part) {
      const int64_t first = count * part / kParts;
      parts[part] = HWY_DYNAMIC_DISPATCH(add_squares)(values.block(0, 1, first, count * (part + 1) / kParts - first));
    }
  });
  double total = 0;
  for (const double part : parts) total += part;
  return total;
}

void adamw(const AdamWStep& step, Rows gradients, float* weights, float* first, float* second) {
  parallel_ranges(gradients.columns, [&](int, int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(update)(step, gradients.block(0, 1, begin, end - begin), weights + begin, first + begin,
                                 second + begin);
  });
}

}  // namespace braid::kernels::cpu
#endif
