#include "backend/kernels/cpu/narrow_types.h"

#include "backend/kernels/cpu/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/kernels/cpu/narrow_types.cpp"
#include <hwy/foreach_target.h>

#include "backend/kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::kernels::cpu::HWY_NAMESPACE {

void upcast_rows(const GemmOperand& source, float* out, int64_t begin, int64_t end) {
  with_type(source.dtype, [&]<typename T>(T) HWY_ATTR {
    for (int64_t row = begin; row < end; ++row) {
      convert(static_cast<const T*>(source.data) + row * source.row_stride, source.columns, out + row * source.columns);
    }
  });
}

void downcast_rows(const float* values, Rows out, int64_t begin, int64_t end) {
  with_type(out.dtype, [&]<typename T>(T) HWY_ATTR {
    for (int64_t row = begin; row < end; ++row) convert(values + row * out.columns, out.columns, out.row<T>(row));
  });
}

}  // namespace braid::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::kernels::cpu {

HWY_EXPORT(upcast_rows);
HWY_EXPORT(downcast_rows);

GemmOperand upcast(const GemmOperand& source, float* out) {
  if (source.transposed()) return upcast(source.t(), out).t();
  parallel_ranges(source.rows,
                  [&](int, int64_t begin, int64_t end) { HWY_DYNAMIC_DISPATCH(upcast_rows)(source, out, begin, end); });
  return upcast_layout(source, out);
}

void downcast_into(const float* values, Rows out) {
  parallel_ranges(
      out.rows, [&](int, int64_t begin, int64_t end) { HWY_DYNAMIC_DISPATCH(downcast_rows)(values, out, begin, end); });
}

}  // namespace braid::kernels::cpu
#endif
