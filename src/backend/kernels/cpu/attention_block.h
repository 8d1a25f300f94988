#pragma once

#include <algorithm>

#include "backend/kernels/cpu/kernels.h"
#include "base/arithmetic.h"

// Flash attention works on one block of queries at a time, and holds its scores transposed: a row for each key and a
// column for each query. Softmax then runs down columns, with no reduction across a vector's lanes, and keys and values
// are used untransposed. A column is a (token, head) pair among the query heads that share one KV head. So grouped
// queries read their keys once, and a block spans few tokens and wastes little along the causal diagonal.
namespace braid::kernels::cpu {

constexpr int64_t kColumns = 64;
constexpr int64_t kKeys = 96;
constexpr int64_t kWidestVector = 16;
// An odd number of cache lines, so that a walk down a column uses every set of L1.
constexpr int64_t kStride = kColumns + kWidestVector;

inline int64_t padded_size(int64_t head_size) {
  return round_up(head_size, kWidestVector);
}

inline int64_t block_count(const AttentionProblem& problem, const AttentionSpan& span) {
  return ceil_div(span.queries * (problem.q.heads / problem.k.heads), kColumns);
}

// One thread's buffers. Those that end in _t are transposed: [head size, column].
struct Scratch {
  static int64_t buffer_floats(int64_t size) { return std::max(padded_size(size), kStride) * kKeys; }
  static int64_t floats(int64_t size) { return 10 * buffer_floats(size); }

  Scratch(float* memory, int64_t size) {
    for (float** buffer : {&queries_t, &results_t, &keys, &values, &scores, &score_gradients, &out_gradients_t,
                           &queries, &out_gradients, &staged}) {
      *buffer = memory;
      memory += buffer_floats(size);
    }
  }

  float* queries_t;
  float* results_t;
  float* keys;
  float* values;
  float* scores;
  float* score_gradients;
  float* out_gradients_t;
  float* queries;
  float* out_gradients;
  float* staged;  // [column, padded size], for loading and storing
};

struct QueryBlock {
  QueryBlock(const AttentionProblem& problem, const AttentionSpan& span, int64_t kv_head, int64_t first_column) {
    const int64_t group = problem.q.heads / problem.k.heads;
    columns = std::min(kColumns, span.queries * group - first_column);
    int64_t query = first_column / group;
    int64_t member = first_column % group;
    for (int64_t column = 0; column < kColumns; ++column) {
      token[column] = span.query_begin + query;
      head[column] = kv_head * group + member;
      last_key[column] = static_cast<int32_t>(problem.last_key(span, query));
      first_key[column] = static_cast<int32_t>(problem.first_key(span, query));
      if (column + 1 < columns && ++member == group) {
        member = 0;
        ++query;
      }
    }
  }

  int64_t key_begin() const { return first_key[0]; }
  int64_t key_end() const { return last_key[kColumns - 1] + 1; }

  int64_t columns;
  // Entries past `columns` repeat the last one. Key indices are relative to the span's first key.
  int64_t token[kColumns];
  int64_t head[kColumns];
  int32_t first_key[kColumns];
  int32_t last_key[kColumns];
};

}  // namespace braid::kernels::cpu
