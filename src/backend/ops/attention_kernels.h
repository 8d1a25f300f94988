#pragma once

#include "backend/ops/attention.h"
#include "backend/ops/kernel_views.h"

namespace braid::ops {

// One way to attend. Backward gets the same answer from `suits` as forward did, so each reads its own log-sums.
struct AttentionKernel {
  bool (*suits)(const Qkv& qkv, const AttentionMask& mask);
  Attended (*forward)(Context& context, const Qkv& qkv, const AttentionMask& mask);
  void (*backward)(Context& context, const Qkv& qkv, const AttentionMask& mask, const Attended& attended,
                   const Tensor& out_gradient, const Qkv& gradients);
};

extern const AttentionKernel kPortableAttention;
extern const AttentionKernel kCpuAttention;
extern const AttentionKernel kCudnnAttention;
extern const AttentionKernel kFlashAttention;
extern const AttentionKernel kEfficientAttention;

const AttentionKernel& attention_kernel(const KernelSet& kernel_set, const Qkv& qkv, const AttentionMask& mask);

// There are rows, the spans follow one another from the first, and every head starts on 16 bytes.
bool suits_gpu_kernels(const Qkv& qkv, const AttentionMask& mask);

// With log-sums of [tokens, heads].
inline Attended empty_attended(Context& context, const Qkv& qkv) {
  return {context.activations(qkv.q.sizes()), context.empty({qkv.q.size(0), qkv.q.size(1)})};
}

inline kernels::AttentionProblem problem_of(const Qkv& qkv, const AttentionMask& mask, const Attended& attended) {
  return {heads(qkv.q), heads(qkv.k), heads(qkv.v), heads(attended.out), matrix(attended.log_sum_exps),
          mask.spans,   mask.window};
}

}  // namespace braid::ops
