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
HWY_INLINE void online_softmax_step(Matrix scores, float scale, float* maxima, float* sums, Matrix outputs) {
  constexpr FullVector lanes;
  for (int64_t column = 0; column < scores.columns; column += kLanes) {
    Vec largest = splat(-INFINITY);
    for (int64_t key = 0; key < scores.rows; ++key) largest = hn::Max(largest, lanes.load(scores.row(key) + column));
    const Vec old_max = lanes.load(maxima + column);
    const Vec new_max = hn::Max(old_max, largest * splat(scale));
    const Vec rescale = exp_of_negative(old_max - new_max);
    Vec sum = splat(0);
    for (int64_t key = 0; key < scores.rows; ++key) {
      float* score = scores.row(key) + column;
      const Vec weight = exp_of_negative(hn::MulSub(lanes.load(score), splat(scale), new_max));
      lanes.store(weight, score);
      sum = sum + weight;
    }
    lanes.store(new_max, maxima + column);
    lanes.store(hn::MulAdd(lanes.load(sums + column), rescale, sum), sums + column);
    for (int64_t i = 0; i < outputs.rows; ++i) {
      float* output = outputs.row(i) + column;
      lanes.store(lanes.load(output) * rescale, output);
    }
  }
}

template <typename Product>
void attend_block_in(const AttentionProblem& problem, const AttentionSpan& span, int64_t kv_head,
                     const QueryBlock& block, const Scratch& scratch) {
  const int64_t size = problem.q.size;
  const int64_t width = round_up(block.columns, kLanes);
  const Matrix outputs{scratch.results_t, size, width, kStride};
  // Finite, so that a column whose window misses a whole block of keys never computes inf - inf.
  float maxima[kColumns];
  std::fill_n(maxima, kColumns, -1e30F);
  float sums[kColumns] = {};
  std::fill_n(outputs.data, size * kStride, 0.F);
  const Matrix queries_t =
      transposed_operand<Product>(load_columns(block, problem.q, scratch.queries), size, scratch.queries_t);

  for (int64_t key = block.key_begin(); key < block.key_end(); key += kKeys) {
    const Matrix scores{scratch.scores, std::min(kKeys, block.key_end() - key), width, kStride};
    const auto rows_of = [&](const Heads& heads)
                             HWY_ATTR { return rows_of_head(heads, kv_head, span.key_begin + key, scores.rows); };
    const Matrix keys = Product::along_rows(rows_of(problem.k), scratch.keys);
    const Matrix values = Product::down_columns(rows_of(problem.v), scratch.values);
    Product::multiply_blocks(as_stored(keys), queries_t, scores, false);
    const float scale = apply_softcap(scores, problem);
    apply_mask(block, key, scores);
    online_softmax_step(scores, scale, maxima, sums, outputs);
    Product::multiply_blocks(transposed(values), Product::down_columns(scores), outputs, true);
  }

  float scales[kColumns];
  for (int64_t column = 0; column < block.columns; ++column) {
    scales[column] = 1 / sums[column];
    problem.log_sum_exps.row(block.token[column])[block.head[column]] = maxima[column] + std::log(sums[column]);
  }
  store_columns(block, outputs.data, scales, scratch.staged, problem.out);
}

void attend_block(const AttentionProblem& problem, const AttentionSpan& span, int64_t kv_head, int64_t first_column,
                  float* workspace) {
  with_fastest_product(problem.q.dtype, [&]<typename Product>(Product) HWY_ATTR {
    attend_block_in<Product>(problem, span, kv_head, {problem, span, kv_head, first_column},
                             {workspace, problem.q.size});
  });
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
