#pragma once

#include <vector>

#include "backend/kernels/cpu/kernels.h"
#include "base/arithmetic.h"

// A scan runs one head of one sequence at a time, in chunks of tokens. backend/ops/portable_scan.cpp has the formulas,
// in the same names.
namespace braid::kernels::cpu {

constexpr int64_t kScanChunk = 32;

// Pads a size with zeros to whole vectors of any width.
constexpr int64_t scan_padded(int64_t size) {
  return round_up(size, 16);
}

// One thread's buffers. A name that ends in _t is a transpose.
struct ScanScratch {
  // With null `memory`, this only counts the floats.
  ScanScratch(float* memory, int64_t key_size, int64_t value_size) : memory_(memory) {
    const int64_t keys = scan_padded(key_size);
    const int64_t values = scan_padded(value_size);
    for (Matrix* one : {&q, &k, &scaled_keys, &q_gradient, &k_gradient, &from_state}) *one = take(kScanChunk, keys);
    for (Matrix* one : {&v, &errors, &residuals, &u, &out, &u_gradient, &v_gradient}) *one = take(kScanChunk, values);
    for (Matrix* one : {&decays, &key_products, &inverse, &scores, &square, &symmetric})
      *one = take(kScanChunk, kScanChunk);
    for (Matrix* one : {&state, &fork, &state_gradient, &fork_gradient}) *one = take(keys, values);
    k_t = take(keys, kScanChunk);
    u_t = take(values, kScanChunk);
    state_t = take(values, keys);
  }

  // Returns the size of the buffers above. The states that backward keeps lie after them.
  int64_t floats() const { return floats_; }
  int64_t state_floats() const { return state.rows * state.stride; }
  Matrix kept_state(int64_t index) const {
    return {memory_ + floats_ + index * state_floats(), state.rows, state.columns, state.stride};
  }

  Matrix q, k, scaled_keys, q_gradient, k_gradient, from_state;
  Matrix v, errors, residuals, u, out, u_gradient, v_gradient;
  Matrix decays, key_products, inverse, scores, square, symmetric;
  Matrix state, fork, state_gradient, fork_gradient;
  Matrix k_t, u_t, state_t;

 private:
  // Rows are an odd number of cache lines apart, so that a walk down a column uses every set of L1.
  Matrix take(int64_t rows, int64_t columns) {
    const int64_t stride = columns % 32 == 0 ? columns + 16 : columns;
    const Matrix taken{memory_ != nullptr ? memory_ + floats_ : nullptr, rows, columns, stride};
    floats_ += rows * stride;
    return taken;
  }

  float* memory_;
  int64_t floats_ = 0;
};

// A span with no prefix, and the spans that continue it.
struct SpanTree {
  RecurrentSpan root;
  std::vector<RecurrentSpan> branches{};
};

inline std::vector<SpanTree> trees_of(std::span<const RecurrentSpan> spans) {
  std::vector<SpanTree> trees;
  std::vector<size_t> tree_of_span;
  for (const RecurrentSpan& span : spans) {
    tree_of_span.push_back(trees.size());
    if (span.prefix < 0) {
      trees.push_back({span});
    } else {
      trees[tree_of_span[span.prefix]].branches.push_back(span);
    }
  }
  return trees;
}

}  // namespace braid::kernels::cpu
