#include <algorithm>
#include <numeric>

#include "backend/kernels/cpu/kernels.h"
#include "backend/kernels/cpu/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/kernels/cpu/attention_backward.cpp"
#include <hwy/foreach_target.h>

#include "backend/kernels/cpu/attention-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::kernels::cpu::HWY_NAMESPACE {

// Replaces the scores with attention probabilities, and the probabilities' gradients with those of the unscaled scores.
HWY_INLINE void softmax_backward(Matrix scores, float* gradients, float scale, const float* log_sum_exps,
                                 const float* means, const AttentionProblem& problem) {
  constexpr FullVector lanes;
  const float softcap = problem.softcap;
  const Vec gradient_scale = splat(problem.scale);
  for (int64_t column = 0; column < scores.columns; column += kLanes) {
    const Vec lse = lanes.load(log_sum_exps + column);
    const Vec mean = lanes.load(means + column);
    for (int64_t at = column; at < scores.rows * kStride; at += kStride) {
      const Vec score = lanes.load(scores.data + at);
      const Vec weight = exp_of_negative(hn::MulSub(score, splat(scale), lse));
      Vec gradient = weight * ((lanes.load(gradients + at) - mean) * gradient_scale);
      // A masked score is -inf, which would make its zero gradient NaN.
      if (softcap != 0) gradient = gradient * softcap_derivative(hn::Max(score, splat(-softcap)), softcap);
      lanes.store(weight, scores.data + at);
      lanes.store(gradient, gradients + at);
    }
  }
}

// Writes the block's query gradients, and adds to its span's key and value gradients.
template <typename Product>
void backward_block_in(const AttentionProblem& problem, const AttentionGradients& gradients, const AttentionSpan& span,
                       int64_t kv_head, const QueryBlock& block, const Scratch& scratch, float* key_sums,
                       float* value_sums) {
  const int64_t size = problem.q.size;
  const int64_t padded = padded_size(size);
  const int64_t width = round_up(block.columns, kLanes);

  const Matrix queries_t =
      transposed_operand<Product>(load_columns(block, problem.q, scratch.queries), size, scratch.queries_t);
  const Matrix out_gradients_t = transposed_operand<Product>(load_columns(block, gradients.out, scratch.out_gradients),
                                                             size, scratch.out_gradients_t);
  load_columns(block, problem.out, scratch.staged);
  float log_sum_exps[kColumns] = {};
  float means[kColumns] = {};
  for (int64_t column = 0; column < block.columns; ++column) {
    log_sum_exps[column] = problem.log_sum_exps.row(block.token[column])[block.head[column]];
    means[column] = dot(scratch.staged + column * padded, scratch.out_gradients + column * padded, size);
  }
  const Matrix queries = Product::down_columns(Matrix{scratch.queries, block.columns, padded, padded});
  const Matrix out_gradients = Product::down_columns(Matrix{scratch.out_gradients, block.columns, padded, padded});
  const Matrix query_gradients{scratch.results_t, size, width, kStride};

  for (int64_t key = block.key_begin(); key < block.key_end(); key += kKeys) {
    const int64_t count = std::min(kKeys, block.key_end() - key);
    const Matrix scores{scratch.scores, count, width, kStride};
    const Matrix score_gradients{scratch.score_gradients, count, width, kStride};
    const Rows keys = rows_of_head(problem.k, kv_head, span.key_begin + key, count);
    const Rows values = rows_of_head(problem.v, kv_head, span.key_begin + key, count);
    Product::multiply_blocks(as_stored(Product::along_rows(keys, scratch.keys)), queries_t, scores, false);
    Product::multiply_blocks(as_stored(Product::along_rows(values, scratch.values)), out_gradients_t, score_gradients,
                             false);
    const float scale = apply_softcap(scores, problem);
    apply_mask(block, key, scores);
    softmax_backward(scores, score_gradients.data, scale, log_sum_exps, means, problem);
    Product::multiply_blocks(as_stored(Product::along_rows(scores, scores.data)), out_gradients,
                             {value_sums + key * padded, count, padded, padded}, true);
    Product::multiply_blocks(as_stored(Product::along_rows(score_gradients, scores.data)), queries,
                             {key_sums + key * padded, count, padded, padded}, true);
    Product::multiply_blocks(transposed(Product::down_columns(keys, scratch.keys)),
                             Product::down_columns(score_gradients), query_gradients, key != block.key_begin());
  }

  float scales[kColumns];
  std::fill_n(scales, kColumns, 1.F);
  store_columns(block, query_gradients.data, scales, scratch.staged, gradients.q);
}

void backward_block(const AttentionProblem& problem, const AttentionGradients& gradients, const AttentionSpan& span,
                    int64_t kv_head, int64_t first_column, float* workspace, float* key_sums, float* value_sums) {
  with_fastest_product(problem.q.dtype, [&]<typename Product>(Product) HWY_ATTR {
    backward_block_in<Product>(problem, gradients, span, kv_head, {problem, span, kv_head, first_column},
                               {workspace, problem.q.size}, key_sums, value_sums);
  });
}

// Sums `parts` rows that lie `stride` apart, and stores the result as one head of one token.
void store_sum(const float* first, int64_t parts, int64_t stride, const Heads& to, int64_t token, int64_t head) {
  with_type(to.dtype, [&]<typename T>(T) HWY_ATTR {
    for_lanes(to.size, [&](int64_t i, auto lanes) HWY_ATTR {
      Vec sum = lanes.load(first + i);
      for (int64_t part = 1; part < parts; ++part) sum = sum + lanes.load(first + part * stride + i);
      lanes.store(sum, to.at<T>(token, head) + i);
    });
  });
}

}  // namespace braid::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::kernels::cpu {

HWY_EXPORT(backward_block);
HWY_EXPORT(store_sum);

namespace {

// The accumulators for the key and value gradients. All query blocks of a span add to the same keys, so a span and KV
// head would be one task: too few to balance the threads. So the blocks are split round-robin into parts with their own
// accumulators, which are summed in a fixed order.
struct KeySums {
  float* data;
  int64_t keys;
  int64_t kv_heads;
  int64_t padded;

  int64_t parts() const {
    constexpr int64_t kMaxFloats = 64 << 20;
    const int64_t affordable = kMaxFloats / std::max<int64_t>(1, 2 * part_floats());
    const int64_t even = thread_count() / std::gcd<int64_t>(thread_count(), kv_heads);
    return std::clamp<int64_t>(affordable, 1, std::min<int64_t>(even, 16));
  }
  int64_t part_floats() const { return kv_heads * keys * padded; }
  int64_t floats() const { return 2 * parts() * part_floats(); }
  float* of_key(int64_t part, int64_t head, int64_t key) const {
    return data + 2 * part * part_floats() + (head * keys + key) * padded;
  }
  float* of_value(int64_t part, int64_t head, int64_t key) const { return of_key(part, head, key) + part_floats(); }
};

void add_parts(const KeySums& sums, const AttentionGradients& gradients) {
  const int64_t parts = sums.parts();
  const int64_t stride = 2 * sums.part_floats();
  parallel_ranges(sums.keys, [&](int, int64_t begin, int64_t end) {
    for (int64_t key = begin; key < end; ++key) {
      for (int64_t head = 0; head < sums.kv_heads; ++head) {
        HWY_DYNAMIC_DISPATCH(store_sum)(sums.of_key(0, head, key), parts, stride, gradients.k, key, head);
        HWY_DYNAMIC_DISPATCH(store_sum)(sums.of_value(0, head, key), parts, stride, gradients.v, key, head);
      }
    }
  });
}

}  // namespace

int64_t attention_backward_workspace(int64_t keys, int64_t kv_heads, int64_t head_size) {
  return attention_workspace(head_size) + KeySums{nullptr, keys, kv_heads, padded_size(head_size)}.floats();
}

void attention_backward(const AttentionProblem& problem, const AttentionGradients& gradients, float* workspace) {
  const int64_t size = problem.q.size;
  const KeySums sums{workspace + attention_workspace(size), problem.k.tokens, problem.k.heads, padded_size(size)};
  const int64_t parts = sums.parts();
  parallel_tasks(std::ssize(problem.spans) * sums.kv_heads * parts, [&](int thread, int64_t task) {
    const AttentionSpan& span = problem.spans[task / parts / sums.kv_heads];
    const int64_t head = task / parts % sums.kv_heads;
    const int64_t part = task % parts;
    float* scratch = workspace + thread * Scratch::floats(size);
    float* key_sums = sums.of_key(part, head, span.key_begin);
    float* value_sums = sums.of_value(part, head, span.key_begin);
    std::fill_n(key_sums, span.keys * sums.padded, 0.F);
    std::fill_n(value_sums, span.keys * sums.padded, 0.F);
    for (int64_t block = part; block < block_count(problem, span); block += parts) {
      HWY_DYNAMIC_DISPATCH(backward_block)(problem, gradients, span, head, block * kColumns, scratch, key_sums,
                                           value_sums);
    }
  });
  add_parts(sums, gradients);
}

}  // namespace braid::kernels::cpu
#endif
