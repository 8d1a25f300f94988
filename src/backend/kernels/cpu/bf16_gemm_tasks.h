#pragma once

#include <algorithm>

#include "backend/kernels/cpu/gemm.h"
#include "backend/kernels/cpu/parallel.h"
#include "base/arithmetic.h"

namespace braid::kernels::cpu {

// Whether a left operand's rows can be read as pairs where they are.
inline bool lies_in_pairs(const GemmOperand& a) {
  return !a.transposed() && a.columns % 2 == 0 && a.row_stride % 2 == 0;
}

// How the bf16 GEMM is divided. A task multiplies one block of a's rows by one panel of b's columns. Each thread takes
// a range of the tasks and packs its own operands, so no thread waits for another. Every output is one sum in the order
// of the depth, so it does not depend on the number of rows or of threads.
struct GemmTasks {
  static constexpr int64_t kWidestVector = 16;
  static constexpr int64_t kPanelColumns = 64;
  static constexpr int64_t kGroupRows = 12;  // their sums are stored together, and a block is a whole number of them
  static constexpr int64_t kStripRows = 48;  // a is packed in strips
  // A block is read again for each panel, so it should stay in the L3 cache.
  static constexpr int64_t kBlockFloats = 1 << 19;

  static int64_t padded_pairs(int64_t depth) { return round_up(ceil_div(depth, 2), kWidestVector); }

  explicit GemmTasks(const Gemm& gemm)
      : panels(ceil_div(gemm.b.columns, kPanelColumns)),
        groups(ceil_div(gemm.a.rows, kGroupRows)),
        strip_floats(padded_pairs(gemm.b.rows) * kStripRows) {
    const int64_t strips = std::clamp<int64_t>(kBlockFloats / strip_floats, 1, ceil_div(gemm.a.rows, kStripRows));
    blocks = ceil_div(gemm.a.rows, strips * kStripRows);
    // More blocks pack b more often, but may be needed for the threads' shares to be within 3% of each other.
    while (blocks < groups && 32 * round_up(count(), thread_count()) > 33 * count()) ++blocks;
    packed_a_floats = lies_in_pairs(gemm.a) ? 0 : strips * strip_floats;
    thread_floats = packed_a_floats + padded_pairs(gemm.b.rows) * kPanelColumns;
    for (const GemmAddend& addend : gemm.addends) thread_floats += padded_pairs(addend.b.rows) * kPanelColumns;
  }

  int64_t count() const { return blocks * panels; }

  int64_t panels;
  int64_t groups;
  int64_t strip_floats;
  int64_t blocks;
  int64_t packed_a_floats;
  int64_t thread_floats;  // of workspace: a's block, then a panel of b and of each addend
};

}  // namespace braid::kernels::cpu
