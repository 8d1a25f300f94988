#include "backend/kernels/cpu/bf16_gemm.h"

#include <vector>

#include "backend/kernels/cpu/bf16_gemm_tasks.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/kernels/cpu/bf16_gemm.cpp"
#include <hwy/foreach_target.h>

#include "backend/kernels/cpu/pairs-inl.h"
#include "backend/kernels/cpu/small_gemm-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::kernels::cpu::HWY_NAMESPACE {

constexpr int64_t kPanelColumns = GemmTasks::kPanelColumns;
constexpr int64_t kStripRows = GemmTasks::kStripRows;
constexpr int64_t kGroupRows = GemmTasks::kGroupRows;

HWY_INLINE Rows stored_rows(const GemmOperand& operand) {
  const GemmOperand stored = operand.transposed() ? operand.t() : operand;
  return {const_cast<void*>(stored.data), stored.dtype, stored.rows, stored.columns, stored.row_stride};
}

// Packs an operand of [depth, columns] as [pairs, stride].
void pack_pairs(const GemmOperand& operand, float* to, int64_t stride) {
  const Rows from = stored_rows(operand);
  if (!operand.transposed()) {
    pair_adjacent_rows<Bf16>(from, to, stride);
    return;
  }
  for (int64_t row = 0; row < from.rows; row += kLanes) {
    for (int64_t depth = 0; depth < from.columns; depth += 2 * kLanes) {
      Vec square[kLanes];
      for (int64_t i = 0; i < kLanes; ++i)
        square[i] = load_pairs(from.row<Bf16>(std::min(row + i, from.rows - 1)) + depth, from.columns - depth);
      transpose(square);
      for (int64_t i = 0; i < kLanes; ++i) FullVector{}.store(square[i], to + (depth / 2 + i) * stride + row);
    }
  }
}

// Starts to load one of `parts` equal shares of the rows into the L2 cache.
HWY_INLINE void prefetch(Rows rows, int64_t part = 0, int64_t parts = 1) {
  const auto [begin, end] = partition_range(rows.rows, part, parts);
  const int64_t bytes = size_of(rows.dtype);
  for (int64_t row = begin; row < end; ++row) {
    for (int64_t byte = 0; byte < rows.columns * bytes; byte += 64)
      __builtin_prefetch(static_cast<const char*>(rows.data) + row * rows.stride * bytes + byte, 0, 2);
  }
}

// Packs a few lines of every strip at a time, so that a transposed block is read along its stored rows.
void pack_strips(const GemmOperand& a, float* to, int64_t strip_floats) {
  constexpr int64_t kDepthAtOnce = 2 * GemmTasks::kWidestVector;
  for (int64_t depth = 0; depth < a.columns; depth += kDepthAtOnce) {
    const int64_t count = std::min(kDepthAtOnce, a.columns - depth);
    for (int64_t row = 0; row < a.rows; row += kStripRows) {
      const GemmOperand part = a.block(row, std::min(kStripRows, a.rows - row), depth, count);
      if (a.transposed())
        prefetch(stored_rows(a.block(row, part.rows, depth + count, std::min(count, a.columns - depth - count))));
      pack_pairs(part.t(), to + row / kStripRows * strip_floats + depth / 2 * kStripRows, kStripRows);
    }
  }
}

HWY_INLINE LeftOperand pairs_from_row(const GemmOperand& a, int64_t row) {
  return {static_cast<const float*>(a.block(row, 1, 0, 0).data), a.row_stride / 2, 1};
}

// The part of the product, or of an addend, that falls in one panel.
struct PackedTerm {
  const GemmOperand* a;
  Matrix b;
  int64_t first_column;  // within the panel
};

void pack_panel(const Gemm& gemm, int64_t column, float* to, std::vector<PackedTerm>& terms) {
  terms.clear();
  const auto add = [&](const GemmOperand& a, const GemmOperand& b, int64_t first_column) HWY_ATTR {
    const int64_t begin = std::max(column, first_column);
    const int64_t count = std::min(column + kPanelColumns, first_column + b.columns) - begin;
    if (count <= 0) return;
    const int64_t width = round_up(count, kLanes);
    pack_pairs(b.block(0, b.rows, begin - first_column, count), to, width);
    terms.push_back({&a, {to, ceil_div(b.rows, 2), width, width}, begin - column});
    to += GemmTasks::padded_pairs(b.rows) * kPanelColumns;
  };
  add(gemm.a, gemm.b, 0);
  for (const GemmAddend& addend : gemm.addends) add(addend.a, addend.b, addend.first_column);
}

void multiply_tasks(const Gemm& gemm, const GemmTasks& tasks, int64_t begin, int64_t end, float* workspace) {
  const int64_t depth = gemm.b.rows;
  const bool packs_a = tasks.packed_a_floats > 0;
  const auto columns_of = [&](int64_t task) {
    const int64_t first = task % tasks.panels * kPanelColumns;
    return std::pair(first, std::min(kPanelColumns, gemm.b.columns - first));
  };
  std::vector<PackedTerm> terms;
  HWY_ALIGN float sums[kGroupRows * kPanelColumns];
  for (int64_t task = begin; task < end; ++task) {
    const auto [first_group, end_group] = partition_range(tasks.groups, task / tasks.panels, tasks.blocks);
    const int64_t first_row = first_group * kGroupRows;
    const int64_t rows = std::min(end_group * kGroupRows, gemm.a.rows) - first_row;
    const auto [column, width] = columns_of(task);
    if (packs_a && (task == begin || column == 0))
      pack_strips(gemm.a.block(first_row, rows, 0, depth), workspace, tasks.strip_floats);
    if (task == begin || tasks.panels > 1) pack_panel(gemm, column, workspace + tasks.packed_a_floats, terms);
    const auto [next_column, next_width] = columns_of(task + 1);
    const Rows next_panel = stored_rows(gemm.b.block(0, depth, next_column, next_width));

    for (int64_t row = 0; row < rows; row += kGroupRows) {
      const Rows out = gemm.out.block(first_row + row, std::min(kGroupRows, rows - row), column, width);
      prefetch(out);
      if (tasks.panels > 1) prefetch(next_panel, row / kGroupRows, end_group - first_group);
      const LeftOperand packed_a{workspace + row / kStripRows * tasks.strip_floats + row % kStripRows, 1, kStripRows};
      for (const PackedTerm& term : terms) {
        const bool is_addend = term.a != &gemm.a;
        multiply<PairProduct>(packs_a && !is_addend ? packed_a : pairs_from_row(*term.a, first_row + row), term.b,
                              {sums + term.first_column, out.rows, term.b.columns, kPanelColumns}, is_addend);
      }
      store_sums(sums, kPanelColumns, out, gemm.accumulate);
    }
  }
}

bool has_pair_product() {
  return kHasPairProduct;
}

}  // namespace braid::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::kernels::cpu {

HWY_EXPORT(multiply_tasks);
HWY_EXPORT(has_pair_product);

bool has_fast_bf16_dot_product() {
  return HWY_DYNAMIC_DISPATCH(has_pair_product)();
}

bool suits_bf16_gemm(const GemmAddend& addend) {
  return lies_in_pairs(addend.a) && addend.first_column % GemmTasks::kWidestVector == 0 &&
         addend.b.columns % GemmTasks::kWidestVector == 0;
}

int64_t bf16_gemm_workspace_bytes(const Gemm& gemm) {
  return thread_count() * GemmTasks(gemm).thread_floats * size_of(DType::f32);
}

void bf16_gemm(const Gemm& gemm, void* workspace) {
  const GemmTasks tasks(gemm);
  parallel_ranges(tasks.count(), [&](int part, int64_t begin, int64_t end) {
    float* own = static_cast<float*>(workspace) + part * tasks.thread_floats;
    HWY_DYNAMIC_DISPATCH(multiply_tasks)(gemm, tasks, begin, end, own);
  });
}

}  // namespace braid::kernels::cpu
#endif
