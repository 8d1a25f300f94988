#include "kernels/cpu/kernels.h"
#include "kernels/cpu/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/swiglu.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::kernels::cpu::HWY_NAMESPACE {

HWY_INLINE Vec sigmoid(Vec x) {
  const Vec small = exp_of_negative(hn::Neg(hn::Abs(x)));
  return hn::IfThenElse(hn::Lt(x, splat(0)), small, splat(1)) / (splat(1) + small);
}

void swiglu_rows(Rows gate_up, Rows out, int64_t begin, int64_t end) {
  with_type(out.dtype, [&]<typename T>(T) HWY_ATTR {
    for (int64_t row = begin; row < end; ++row) {
      const T* gates = gate_up.row<T>(row);
      const T* ups = gates + out.columns;
      T* outputs = out.row<T>(row);
      for_lanes(out.columns, [&](int64_t i, auto lanes) HWY_ATTR {
        const Vec gate = lanes.load(gates + i);
        lanes.store(gate * sigmoid(gate) * lanes.load(ups + i), outputs + i);
      });
    }
  });
}

void swiglu_backward_rows(Rows gradient, Rows gate_up, int64_t begin, int64_t end) {
  with_type(gradient.dtype, [&]<typename T>(T) HWY_ATTR {
    for (int64_t row = begin; row < end; ++row) {
      T* gates = gate_up.row<T>(row);
      T* ups = gates + gradient.columns;
      const T* gradients = gradient.row<T>(row);
      for_lanes(gradient.columns, [&](int64_t i, auto lanes) HWY_ATTR {
        const Vec gate = lanes.load(gates + i);
        const Vec open = sigmoid(gate);
        const Vec passed = lanes.load(gradients + i) * open;
        lanes.store(passed * lanes.load(ups + i) * hn::MulAdd(gate, splat(1) - open, splat(1)), gates + i);
        lanes.store(passed * gate, ups + i);
      });
    }
  });
}

}  // namespace braid::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::kernels::cpu {

HWY_EXPORT(swiglu_rows);
HWY_EXPORT(swiglu_backward_rows);

void swiglu(Rows gate_up, Rows out) {
  parallel_ranges(
      out.rows, [&](int, int64_t begin, int64_t end) { HWY_DYNAMIC_DISPATCH(swiglu_rows)(gate_up, out, begin, end); });
}

void swiglu_backward(Rows gradient, Rows gate_up) {
  parallel_ranges(gradient.rows, [&](int, int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(swiglu_backward_rows)(gradient, gate_up, begin, end);
  });
}

}  // namespace braid::kernels::cpu
#endif
