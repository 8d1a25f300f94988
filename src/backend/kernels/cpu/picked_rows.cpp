#include "backend/kernels/cpu/kernels.h"
#include "backend/kernels/cpu/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/kernels/cpu/picked_rows.cpp"
#include <hwy/foreach_target.h>

#include "backend/kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::kernels::cpu::HWY_NAMESPACE {

void sum_picks(Rows table, const int64_t* picks, int64_t count, Rows out, int64_t begin, int64_t end) {
  with_type(out.dtype, [&]<typename T>(T) HWY_ATTR {
    for (int64_t row = begin; row < end; ++row) {
      const int64_t* own = picks + row * count;
      for_lanes(out.columns, [&](int64_t i, auto lanes) HWY_ATTR {
        Vec sum = splat(0);
        for (int64_t pick = 0; pick < count; ++pick) {
          if (own[pick] >= 0) sum += lanes.load(table.row<T>(own[pick]) + i);
        }
        lanes.store(sum, out.row<T>(row) + i);
      });
    }
  });
}

}  // namespace braid::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::kernels::cpu {

HWY_EXPORT(sum_picks);

void sum_picked_rows(Rows table, const int64_t* picks, int64_t count, Rows out) {
  parallel_ranges(out.rows, [&](int, int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(sum_picks)(table, picks, count, out, begin, end);
  });
}

}  // namespace braid::kernels::cpu
#endif
