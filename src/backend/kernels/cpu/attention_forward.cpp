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

// One step of the online softmax: turns a block of scores into weights relative to each column's running maximum, and
// rescales what earlier blocks have accumulated.
HWY_INLINE void online_softmax_step(float* scores, int64_t keys, int64_t width, float* maxima, float* sums,
                                    float* outputs, int64_t size) {
  constexpr FullVector lanes;
  for (int64_t column = 0; column < width; column += kLanes) {
    const Vec old_max = lanes.load(maxima + column);
    Vec new_max = old_max;
    for (int64_t key = 0; key < keys; ++key) new_max = hn::Max(new_max, lanes.load(scores + key * kStride + column));
    const Vec rescale = exp_of_negative(old_max - new_max);
    Vec sum = splat(0);
    for (int64_t key = 0; key < keys; ++key) {
      float* score = scores + key * kStride + column;
      const Vec weight = exp_of_negative(lanes.load(score) - new_max);
      lanes.store(weight, score);
      sum = sum + weight;
    }
    lanes.store(new_max, maxima + column);
    lanes.store(hn::MulAdd(lanes.load(sums + column), rescale, sum), sums + column);
    for (int64_t i = 0; i < size; ++i) {
      float* output = outputs + i * kStride + column;
      lanes.store(lanes.load(output) * rescale, output);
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
  float maxima[kColumns];
  std::fill_n(maxima, kColumns, -1e30F);
  float sums[kColumns] = {};
  std::fill_n(outputs, size * kStride, 0.F);
  transpose(load_columns(block, problem.q, problem.scale, scratch.queries), scratch.queries_t, kStride);

  for (int64_t key = block.key_begin(); key < block.key_end(); key += kKeys) {
    const int64_t keys = std::min(kKeys, block.key_end() - key);
    load_keys(problem, span.key_begin + key, keys, kv_head, scratch);
    multiply({scratch.keys, size, 1}, {scratch.queries_t, size, width, kStride}, {scratch.scores, keys, width, kStride},
             false);
    if (problem.softcap != 0) apply_softcap({scratch.scores, keys, width, kStride}, problem.softcap);
    apply_mask(block, key, keys, width, scratch.scores);
    online_softmax_step(scratch.scores, keys, width, maxima, sums, outputs, size);
    multiply({scratch.values, 1, size}, {scratch.scores, keys, width, kStride}, {outputs, size, width, kStride}, true);
  }

  float scales[kColumns];
  for (int64_t column = 0; column < block.columns; ++column) {
    scales[column] = 1 / sums[column];
    problem.log_sum_exps.row(block.token[column])[block.head[column]] = maxima[column] + std::log(sums[column]);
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
  // A span's last blocks see the most keys. They are scheduled first, so that no long task is left for the end.
  std::vector<std::pair<const AttentionSpan*, int64_t>> blocks;
  for (const AttentionSpan& span : problem.spans) {
    for (int64_t block = block_count(problem, span) - 1; block >= 0; --block)
      blocks.emplace_back(&span, block * kColumns);
  }
  // Tasks are ordered by KV head, so that a head's keys stay in cache.
  const int64_t count = std::ssize(blocks);
  parallel_tasks(count * problem.k.heads, [&](int thread, int64_t task) {
    const auto [span, first_column] = blocks[task % count];
    float* scratch = workspace + thread * Scratch::floats(problem.q.size);
    HWY_DYNAMIC_DISPATCH(attend_block)(problem, *span, task / count, first_column, scratch);
  });
}

}  // namespace braid::kernels::cpu
#endif
