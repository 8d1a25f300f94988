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

// Each row of the table belongs to the range that holds its first addend, so no two threads write to one row.
void add_sorted(Rows addends, const int64_t* sorted, const int64_t* order, int64_t skipped, Rows table, int64_t begin,
                int64_t end) {
  with_type(addends.dtype, [&]<typename T>(T) HWY_ATTR {
    with_type(table.dtype, [&]<typename Stored>(Stored) HWY_ATTR {
      for (int64_t first = begin; first < end; ++first) {
        const int64_t index = sorted[first];
        if (index == skipped || (first > 0 && sorted[first - 1] == index)) continue;
        Stored* row = table.row<Stored>(index);
        for_lanes(table.columns, [&](int64_t i, auto lanes) HWY_ATTR {
          Vec sum = lanes.load(row + i);
          for (int64_t at = first; at < addends.rows && sorted[at] == index; ++at)
            sum += lanes.load(addends.row<T>(order[at]) + i);
          lanes.store(sum, row + i);
        });
      }
    });
  });
}

}  // namespace braid::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::kernels::cpu {

HWY_EXPORT(sum_picks);
HWY_EXPORT(add_sorted);

void sum_picked_rows(Rows table, const int64_t* picks, int64_t count, Rows out) {
  parallel_ranges(out.rows, [&](int, int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(sum_picks)(table, picks, count, out, begin, end);
  });
}

void add_sorted_rows(Rows addends, const int64_t* sorted, const int64_t* order, int64_t skipped, Rows table) {
  parallel_ranges(addends.rows, [&](int, int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(add_sorted)(addends, sorted, order, skipped, table, begin, end);
  });
}

}  // namespace braid::kernels::cpu
#endif
