#include "kernels/cpu/kernels.h"
#include "kernels/cpu/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/stochastic_round.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::kernels::cpu::HWY_NAMESPACE {

void round_range(const float* values, Rows out) {
  const int dropped = bits_dropped_by(out.dtype);
  with_type(out.dtype, [&]<typename T>(T) HWY_ATTR {
    for_lanes(out.columns, [&](int64_t i, auto lanes) HWY_ATTR {
      lanes.store(rounded_weight(lanes.load(values + i), dropped), out.row<T>(0) + i);
    });
  });
}

}  // namespace braid::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::kernels::cpu {

HWY_EXPORT(round_range);

void stochastic_round(const float* values, Rows out) {
  parallel_ranges(out.columns, [&](int, int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(round_range)(values + begin, out.block(0, 1, begin, end - begin));
  });
}

}  // namespace braid::kernels::cpu
#endif
