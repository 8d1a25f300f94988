#pragma once

#include "backend/ops/attention.h"
#include "backend/ops/kernel_views.h"

namespace braid::ops {

// One implementation of attention. `suits` gives the same answer in forward and backward, so each kernel reads only
// log-sum-exps that it wrote.
struct AttentionKernel {
  bool (*suits)(const Qkv& qkv, const AttentionMask& mask);
  AttentionOutput (*forward)(Context& context, const Qkv& qkv, const AttentionMask& mask);
  void (*backward)(Context& context, const Qkv& qkv, const AttentionMask& mask, const AttentionOutput& attended,
                   const Tensor& out_gradient, const Qkv& gradients);
  // Returns a view of one span's log-sum-exps as [queries, heads].
  Tensor (*of_span)(const Tensor& log_sum_exps, const AttentionSpan& span,
                    int64_t index) = [](const Tensor& log_sum_exps, const AttentionSpan& span, int64_t /*index*/) {
    return log_sum_exps.narrow(0, span.query_begin, span.queries);
  };
};

extern const AttentionKernel kPortableAttention;
extern const AttentionKernel kCpuAttention;
extern const AttentionKernel kCudnnAttention;
extern const AttentionKernel kFlashAttention;
extern const AttentionKernel kEfficientAttention;
extern const AttentionKernel kTiledAttention;

const AttentionKernel& attention_kernel(const KernelSet& kernel_set, const Qkv& qkv, const AttentionMask& mask);

// Whether there are queries, the mask has no softcap and no `ahead`, the spans are consecutive from token 0, and every
// head is 16-byte aligned.
bool suits_gpu_kernels(const Qkv& qkv, const AttentionMask& mask);

// Allocates attention's outputs, with log-sum-exps of [tokens, heads].
inline AttentionOutput empty_attended(Context& context, const Qkv& qkv) {
  return {context.activations(qkv.q.sizes()), context.empty({qkv.q.size(0), qkv.q.size(1)})};
}

inline kernels::AttentionProblem problem_of(const Qkv& qkv, const AttentionMask& mask,
                                            const AttentionOutput& attended) {
  return {.q = heads(qkv.q),
          .k = heads(qkv.k),
          .v = heads(qkv.v),
          .out = heads(attended.out),
          .log_sum_exps = matrix(attended.log_sum_exps),
          .spans = mask.spans,
          .window = mask.scores.window,
          .scale = mask.scores.scale_for(qkv.q.size(2)),
          .softcap = static_cast<float>(mask.scores.softcap),
          .sees_all = !mask.is_causal(),
          .ahead = mask.ahead.defined() ? static_cast<const int64_t*>(mask.ahead.const_data_ptr()) : nullptr};
}

inline kernels::AttentionGradients gradients_of(const Tensor& out_gradient, const Qkv& gradients) {
  return {heads(out_gradient), heads(gradients.q), heads(gradients.k), heads(gradients.v)};
}

}  // namespace braid::ops
