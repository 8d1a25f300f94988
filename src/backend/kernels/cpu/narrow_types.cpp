#include "backend/kernels/cpu/narrow_types.h"

#include "backend/kernels/cpu/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/kernels/cpu/narrow_types.cpp"
#include <hwy/foreach_target.h>

#include "backend/kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::kernels::cpu::HWY_NAMESPACE {

void widen_rows(const Factor& narrow, float* out, int64_t begin, int64_t end) {
  with_type(narrow.dtype, [&]<typename T>(T) HWY_ATTR {
    for (int64_t row = begin; row < end; ++row) {
      convert(static_cast<const T*>(narrow.data) + row * narrow.row_stride, narrow.columns, out + row * narrow.columns);
    }
  });
}

void round_rows(const float* wide, Rows out, int64_t begin, int64_t end) {
  with_type(out.dtype, [&]<typename T>(T) HWY_ATTR {
    for (int64_t row = begin; row < end; ++row) convert(wide + row * out.columns, out.columns, out.row<T>(row));
  });
}

}  // namespace braid::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::kernels::cpu {

HWY_EXPORT(widen_rows);
HWY_EXPORT(round_rows);

Factor widen(const Factor& narrow, float* out) {
  if (narrow.transposed()) return widen(narrow.t(), out).t();
  parallel_ranges(narrow.rows,
                  [&](int, int64_t begin, int64_t end) { HWY_DYNAMIC_DISPATCH(widen_rows)(narrow, out, begin, end); });
  return widened_layout(narrow, out);
}

void round_into(const float* wide, Rows out) {
  parallel_ranges(out.rows,
                  [&](int, int64_t begin, int64_t end) { HWY_DYNAMIC_DISPATCH(round_rows)(wide, out, begin, end); });
}

}  // namespace braid::kernels::cpu
#endif
