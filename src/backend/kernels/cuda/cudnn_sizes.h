#pragma once

#include <bit>

#include "backend/kernels/views.h"

// The memory sizes of cuDNN's attention. A dry run computes them here, with no GPU and without compiling a graph.
namespace braid::kernels::cuda {

// Graphs are built for powers of two, so that a run needs few of them.
inline int64_t cudnn_bucket(int64_t tokens) {
  return static_cast<int64_t>(std::bit_ceil<uint64_t>(std::max<int64_t>(tokens, 1024)));
}

// Each call's log-sum-exps start at a multiple of this many rows, which makes them 16-byte aligned.
constexpr int64_t kCudnnRowAlignment = 4;

inline int64_t cudnn_lse_rows(int64_t tokens, size_t spans) {
  return tokens + (kCudnnRowAlignment - 1) * (std::popcount(spans) - 1);
}

// The backward workspace as cuDNN's frontend sizes it, in fp32: q's gradient with the gaps between its rows, a sum for
// each query, and under grouped-query attention the gradients of k and v for each query head. Forward needs none.
inline int64_t cudnn_workspace_bytes(const AttentionGradients& gradients) {
  const Heads& q = gradients.q;
  const int64_t repeated = q.heads == gradients.k.heads ? 0 : 2 * q.heads * q.size;
  return 4 * (cudnn_bucket(q.tokens) * (q.stride + q.heads) + cudnn_bucket(gradients.k.tokens) * repeated);
}

}  // namespace braid::kernels::cuda
