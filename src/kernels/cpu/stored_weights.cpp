#include "kernels/cpu/stored_weights.h"

#include "kernels/cpu/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/stored_weights.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::kernels::cpu::HWY_NAMESPACE {

// Calls body with the factor's data as a pointer to its own type.
template <typename Body>
HWY_INLINE void with_stored_type(const Factor& factor, const Body& body) {
  if (factor.dtype == DType::f32) return body(static_cast<const float*>(factor.data));
  if (factor.dtype == DType::bf16) return body(static_cast<const hwy::bfloat16_t*>(factor.data));
  return body(static_cast<const hwy::float16_t*>(factor.data));
}

void widen_rows(const Factor& weights, float* out, int64_t begin, int64_t end) {
  with_stored_type(weights, [&](const auto* stored) HWY_ATTR {
    for (int64_t row = begin; row < end; ++row) {
      const auto* from = stored + row * weights.row_stride;
      float* to = out + row * weights.columns;
      for_lanes(weights.columns, [&](int64_t i, auto lanes) HWY_ATTR { lanes.store(lanes.load(from + i), to + i); });
    }
  });
}

void dot_rows(const Factor& x, const Factor& weights, Matrix out, bool accumulate, int64_t begin, int64_t end) {
  with_stored_type(weights, [&](const auto* stored) HWY_ATTR {
    for (int64_t column = begin; column < end; ++column) {
      for (int64_t row = 0; row < x.rows; ++row) {
        const float* input = static_cast<const float*>(x.data) + row * x.row_stride;
        const float sum = dot(input, stored + column * weights.row_stride, x.columns);
        out.row(row)[column] = accumulate ? out.row(row)[column] + sum : sum;
      }
    }
  });
}

}  // namespace braid::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::kernels::cpu {

HWY_EXPORT(widen_rows);
HWY_EXPORT(dot_rows);

Factor widen(const Factor& weights, float* out) {
  if (weights.transposed()) return widen(weights.t(), out).t();
  parallel_ranges(weights.rows,
                  [&](int, int64_t begin, int64_t end) { HWY_DYNAMIC_DISPATCH(widen_rows)(weights, out, begin, end); });
  return {out, DType::f32, weights.rows, weights.columns, weights.columns, 1};
}

void multiply_few_rows(const Factor& x, const Factor& weights, Matrix out, bool accumulate) {
  parallel_ranges(weights.rows, [&](int, int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(dot_rows)(x, weights, out, accumulate, begin, end);
  });
}

}  // namespace braid::kernels::cpu
#endif
