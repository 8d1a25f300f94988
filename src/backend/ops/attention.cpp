#include "backend/ops/attention.h"

#include "backend/kernels/cpu/kernels.h"
#include "backend/ops/attention_kernels.h"

namespace braid::ops {
namespace {

// Returns the number of (query, key) pairs that are not masked.
int64_t visible_pairs(const AttentionMask& mask) {
  // The pairs of the first `keys` positions: each query sees one more key than the last, until the window is full.
  const auto up_to = [&](int64_t keys) {
    const int64_t growing = mask.scores.window > 0 ? std::min(keys, mask.scores.window) : keys;
    return growing * (growing + 1) / 2 + (keys - growing) * mask.scores.window;
  };
  int64_t pairs = 0;
  for (const AttentionSpan& span : mask.spans) pairs += up_to(span.keys) - up_to(span.keys - span.queries);
  return pairs;
}

AttentionOutput cpu_forward(Context& context, const Qkv& qkv, const AttentionMask& mask) {
  AttentionOutput attended = empty_attended(context, qkv);
  const Tensor workspace = context.empty({kernels::cpu::attention_workspace(qkv.q.size(2))});
  if (!context.dry()) kernels::cpu::attention(problem_of(qkv, mask, attended), floats(workspace));
  return attended;
}

void cpu_backward(Context& context, const Qkv& qkv, const AttentionMask& mask, const AttentionOutput& attended,
                  const Tensor& out_gradient, const Qkv& gradients) {
  const Tensor workspace =
      context.empty({kernels::cpu::attention_backward_workspace(qkv.k.size(0), qkv.k.size(1), qkv.k.size(2))});
  if (context.dry()) return;
  kernels::cpu::attention_backward(problem_of(qkv, mask, attended),
                                   {heads(out_gradient), heads(gradients.q), heads(gradients.k), heads(gradients.v)},
                                   floats(workspace));
}

}  // namespace

const AttentionKernel kCpuAttention{[](const Qkv&, const AttentionMask&) { return true; }, cpu_forward, cpu_backward};

int64_t AttentionMask::longest(int64_t AttentionSpan::* count) const {
  return spans.empty() ? 0 : std::ranges::max(spans, {}, count).*count;
}

bool suits_gpu_kernels(const Qkv& qkv, const AttentionMask& mask) {
  AttentionSpan end;
  for (const AttentionSpan& span : mask.spans) {
    if (span.query_begin != end.query_begin || span.key_begin != end.key_begin) return false;
    end = {span.query_begin + span.queries, 0, span.key_begin + span.keys};
  }
  const auto is_aligned = [](const Tensor& x) {
    return (x.storage_offset() | x.stride(0) | x.size(2)) * x.element_size() % 16 == 0;
  };
  return qkv.q.numel() > 0 && mask.scores.softcap == 0 && is_aligned(qkv.q) && is_aligned(qkv.k) && is_aligned(qkv.v);
}

const AttentionKernel& attention_kernel(const KernelSet& kernel_set, const Qkv& qkv, const AttentionMask& mask) {
  for (const AttentionKernel* kernel : {kernel_set.cpu_attention, kernel_set.cudnn_attention,
                                        kernel_set.flash_attention, kernel_set.efficient_attention}) {
    if (kernel != nullptr && kernel->suits(qkv, mask)) return *kernel;
  }
  return kPortableAttention;
}

AttentionOutput attention(Context& context, const Qkv& qkv, const AttentionMask& mask) {
  context.op_cost().flops += 4 * visible_pairs(mask) * qkv.q.size(1) * qkv.q.size(2);
  return attention_kernel(context.kernel_set(), qkv, mask).forward(context, qkv, mask);
}

void attention_backward(Context& context, const Qkv& qkv, const AttentionMask& mask, const AttentionOutput& attended,
                        const Tensor& out_gradient, const Qkv& gradients) {
  // Backward has four matmuls. Recomputing the scores is a fifth, which is the kernel's cost and not the model's FLOPs.
  context.op_cost().flops += 8 * visible_pairs(mask) * qkv.q.size(1) * qkv.q.size(2);
  attention_kernel(context.kernel_set(), qkv, mask).backward(context, qkv, mask, attended, out_gradient, gradients);
}

}  // namespace braid::ops
