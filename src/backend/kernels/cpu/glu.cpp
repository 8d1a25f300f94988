#include "backend/kernels/cpu/kernels.h"
#include "backend/kernels/cpu/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/kernels/cpu/glu.cpp"
#include <hwy/foreach_target.h>

#include "backend/kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::kernels::cpu::HWY_NAMESPACE {

void glu_rows(Activation activation, Rows gate_up, const float* routing_weights, Rows out, int64_t begin, int64_t end) {
  with_type(out.dtype, [&]<typename T>(T) HWY_ATTR {
    for (int64_t row = begin; row < end; ++row) {
      const T* gates = gate_up.row<T>(row);
      const T* ups = gates + gate_up.columns - out.columns;
      T* outputs = out.row<T>(row);
      const Vec routing_weight = splat(routing_weights != nullptr ? routing_weights[row] : 1);
      for_lanes(out.columns, [&](int64_t i, auto lanes) HWY_ATTR {
        lanes.store(gated(activation, lanes.load(gates + i), lanes.load(ups + i)) * routing_weight, outputs + i);
      });
    }
  });
}

void glu_backward_rows(Activation activation, Rows gradient, Rows gate_up, float* routing_weights, int64_t begin,
                       int64_t end) {
  with_type(gradient.dtype, [&]<typename T>(T) HWY_ATTR {
    for (int64_t row = begin; row < end; ++row) {
      T* gates = gate_up.row<T>(row);
      T* ups = gates + gate_up.columns - gradient.columns;
      const T* gradients = gradient.row<T>(row);
      const Vec routing_weight = splat(routing_weights != nullptr ? routing_weights[row] : 1);
      Vec routing_weight_gradient = splat(0);
      for_lanes(gradient.columns, [&](int64_t i, auto lanes) HWY_ATTR {
        const Vec up = lanes.load(ups + i);
        const VecPair both = gated_gradients(activation, lanes.load(gradients + i), lanes.load(gates + i), up);
        routing_weight_gradient = hn::MulAdd(both.second, up, routing_weight_gradient);
        lanes.store(both.first * routing_weight, gates + i);
        if (ups != gates) lanes.store(both.second * routing_weight, ups + i);
      });
      if (routing_weights != nullptr) routing_weights[row] = hn::ReduceSum(kFloats, routing_weight_gradient);
    }
  });
}

void gated_product_rows(Gate gate, Rows gates, Rows x, Rows out, int64_t begin, int64_t end) {
  with_type(out.dtype, [&]<typename T>(T) HWY_ATTR {
    for (int64_t row = begin; row < end; ++row) {
      for_lanes(out.columns, [&](int64_t i, auto lanes) HWY_ATTR {
        const Vec factor = opened(gate, lanes.load(gates.row<T>(row) + i)).first;
        lanes.store(factor * lanes.load(x.row<T>(row) + i), out.row<T>(row) + i);
      });
    }
  });
}

void gated_product_backward_rows(Gate gate, Rows gradient, Rows gates, Rows x, Rows gates_gradient, Rows x_gradient,
                                 int64_t begin, int64_t end) {
  with_type(x.dtype, [&]<typename T>(T) HWY_ATTR {
    for (int64_t row = begin; row < end; ++row) {
      for_lanes(x.columns, [&](int64_t i, auto lanes) HWY_ATTR {
        const Vec passed = lanes.load(gradient.row<T>(row) + i);
        const VecPair factor = opened(gate, lanes.load(gates.row<T>(row) + i));
        lanes.store(passed * factor.second * lanes.load(x.row<T>(row) + i), gates_gradient.row<T>(row) + i);
        lanes.store(passed * factor.first, x_gradient.row<T>(row) + i);
      });
    }
  });
}

}  // namespace braid::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::kernels::cpu {

HWY_EXPORT(glu_rows);
HWY_EXPORT(glu_backward_rows);
HWY_EXPORT(gated_product_rows);
HWY_EXPORT(gated_product_backward_rows);

void glu(Activation activation, Rows gate_up, const float* routing_weights, Rows out) {
  parallel_ranges(out.rows, [&](int, int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(glu_rows)(activation, gate_up, routing_weights, out, begin, end);
  });
}

void glu_backward(Activation activation, Rows gradient, Rows gate_up, float* routing_weights) {
  parallel_ranges(gradient.rows, [&](int, int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(glu_backward_rows)(activation, gradient, gate_up, routing_weights, begin, end);
  });
}

void gated_product(Gate gate, Rows gates, Rows x, Rows out) {
  parallel_ranges(out.rows, [&](int, int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(gated_product_rows)(gate, gates, x, out, begin, end);
  });
}

void gated_product_backward(Gate gate, Rows gradient, Rows gates, Rows x, Rows gates_gradient, Rows x_gradient) {
  parallel_ranges(x.rows, [&](int, int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(gated_product_backward_rows)(gate, gradient, gates, x, gates_gradient, x_gradient, begin, end);
  });
}

}  // namespace braid::kernels::cpu
#endif
