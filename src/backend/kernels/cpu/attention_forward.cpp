#include <algorithm>
#include <cmath>
#include <vector>

#include "backend/kernels/cpu/kernels.h"
#include "backend/kernels/cpu/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/kernels/cpu/attention_forward.cpp"
#include <hwy/foreach_target.h>

#include "backend/kernels/cpu/attention-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::kernels::cpu::HWY_NAMESPACE {

// Turns a block of scores into weights relative to each column's peak so far, and rescales what earlier blocks summed.
HWY_INLINE void advance_softmax(float* scores, int64_t keys, int64_t width, float* absmax, float* sums, float* outputs,
                                int64_t size) {
  constexpr Whole lanes;
  for (int64_t column = 0; column < width; column += kLanes) {
    const Vec old_peak = lanes.load(absmax + column);
    Vec peak = old_peak;
    for (int64_t key = 0; key < keys; ++key) peak = hn::Max(peak, lanes.load(scores + key * kStride + column));
    const Vec fade = exp_of_negative(old_peak - peak);
    Vec sum = splat(0);
    for (int64_t key = 0; key < keys; ++key) {
      float* score = scores + key * kStride + column;
      const Vec weight = exp_of_negative(lanes.load(score) - peak);
      lanes.store(weight, score);
      sum = sum + weight;
    }
    lanes.store(peak, absmax + column);
    lanes.store(hn::MulAdd(lanes.load(sums + column), fade, sum), sums + column);
    for (int64_t i = 0; i < size; ++i) {
      float* output = outputs + i * kStride + column;
      lanes.store(lanes.load(output) * fade, output);
    }
  }
}

void attend_block(const AttentionProblem& problem, const AttentionSpan& span, int64_t kv_head, int64_t first_column,
                  float* workspace) {
  const int64_t size = problem.q.size;
  const Scratch scratch(workspace, size);
  const QueryBlock block(problem, span, kv_head, first_column);
  const int64_t width = round_up(block.columns, kLanes);
  float* outputs = scratch.results_t;
  // Finite, so that a column whose window misses a whole block of keys never computes inf - inf.
  float absmax[kColumns];
  std::fill_n(absmax, kColumns, -1e30F);
  float sums[kColumns] = {};
  std::fill_n(outputs, size * kStride, 0.F);
  transpose(load_columns(block, problem.q, score_scale(size), scratch.queries), scratch.queries_t, kStride);

  for (int64_t key = block.key_begin(); key < block.key_end(); key += kKeys) {
    const int64_t keys = std::min(kKeys, block.key_end() - key);
    load_keys(problem, span.key_begin + key, keys, kv_head, scratch);
    multiply({scratch.keys, size, 1}, {scratch.queries_t, size, width, kStride}, {scratch.scores, keys, width, kStride},
             false);
    hide_unseen(block, key, keys, width, scratch.scores);
    advance_softmax(scratch.scores, keys, width, absmax, sums, outputs, size);
    multiply({scratch.values, 1, size}, {scratch.scores, keys, width, kStride}, {outputs, size, width, kStride}, true);
  }

  float scales[kColumns];
  for (int64_t column = 0; column < block.columns; ++column) {
    scales[column] = 1 / sums[column];
    problem.log_sum_exps.row(block.token[column])[block.head[column]] = absmax[column] + std::log(sums[column]);
  }
  store_columns(block, outputs, scales, scratch.staged, problem.out);
}

}  // namespace braid::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::kernels::cpu {

HWY_EXPORT(attend_block);

int64_t attention_workspace(int64_t head_size) {
  return thread_count() * Scratch::floats(head_size);
}

void attention(const AttentionProblem& problem, float* workspace) {
  // A span's last blocks see the most keys. They go first, so that no thread is left alone with one at the end.
  std::vector<std::pair<const AttentionSpan*, int64_t>> blocks;
  for (const AttentionSpan& span : problem.spans) {
    for (int64_t block = block_count(problem, span) - 1; block >= 0; --block)
      blocks.emplace_back(&span, block * kColumns);
  }
  // One head after another, whose keys then stay in cache.
  const int64_t count = std::ssize(blocks);
  parallel_tasks(count * problem.k.heads, [&](int thread, int64_t task) {
    const auto [span, first_column] = blocks[task % count];
    float* scratch = workspace + thread * Scratch::floats(problem.q.size);
    HWY_DYNAMIC_DISPATCH(attend_block)(problem, *span, task / count, first_column, scratch);
  });
}

}  // namespace braid::kernels::cpu
#endif
