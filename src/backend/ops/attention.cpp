#include "backend/ops/attention.h"

#include <ATen/TensorOperators.h>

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
  for (const AttentionSpan& span : mask.spans)
    pairs += mask.is_causal() ? up_to(span.keys) - up_to(span.keys - span.queries) : span.queries * span.keys;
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
  kernels::cpu::attention_backward(problem_of(qkv, mask, attended), gradients_of(out_gradient, gradients),
                                   floats(workspace));
}

// Calls body(queries, log_sum_exps) for runs of queries, where queries(x) is the run's part of x.
void for_query_runs(Context& context, const Qkv& qkv, const AttentionMask& mask, const AttentionOutput& attended,
                    const auto& body) {
  const int64_t height = context.device().is_cpu() ? 128 : 8192;
  count_temporaries(context, qkv.q.slice(0, 0, height), 2);
  if (context.dry()) return;
  const AttentionKernel& kernel = attention_kernel(context.kernel_set(), qkv, mask);
  for (int64_t index = 0; index < std::ssize(mask.spans); ++index) {
    const AttentionSpan& span = mask.spans[index];
    const Tensor log_sum_exps = kernel.of_span(attended.log_sum_exps, span, index);
    for (int64_t done = 0; done < span.queries; done += height) {
      const int64_t count = std::min(height, span.queries - done);
      body([&](const Tensor& x) { return x.narrow(0, span.query_begin + done, count); },
           log_sum_exps.narrow(0, done, count));
    }
  }
}

// A sink only takes a share of each query's softmax. So any kernel's result can be corrected for it afterwards, and
// that kernel's backward is then right as it is, given the corrected output and log-sum-exps.
void add_sinks(Context& context, const Qkv& qkv, const AttentionMask& mask, const AttentionOutput& attended) {
  for_query_runs(context, qkv, mask, attended, [&](const auto& queries, const Tensor& log_sum_exps) {
    const Tensor out = queries(attended.out);
    out.copy_(upcast(out).mul_((log_sum_exps - qkv.sinks).sigmoid_().unsqueeze(2)));
    log_sum_exps.copy_(log_sum_exps.logaddexp(qkv.sinks));
  });
}

void sinks_backward(Context& context, const Qkv& qkv, const AttentionMask& mask, const AttentionOutput& attended,
                    const Tensor& out_gradient, const Tensor& sinks_gradient) {
  for_query_runs(context, qkv, mask, attended, [&](const auto& queries, const Tensor& log_sum_exps) {
    const Tensor products = (upcast(queries(out_gradient)) * upcast(queries(attended.out))).sum(2);
    sinks_gradient.sub_((qkv.sinks - log_sum_exps).exp_().mul_(products).sum(0));
  });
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
  if (mask.scores.softcap != 0 || mask.ahead.defined()) return false;
  return qkv.q.numel() > 0 && is_aligned(qkv.q) && is_aligned(qkv.k) && is_aligned(qkv.v);
}

const AttentionKernel& attention_kernel(const KernelSet& kernel_set, const Qkv& qkv, const AttentionMask& mask) {
  for (const AttentionKernel* kernel : {kernel_set.cpu_attention, kernel_set.cudnn_attention,
                                        kernel_set.flash_attention, kernel_set.efficient_attention}) {
    if (kernel != nullptr && kernel->suits(qkv, mask)) return *kernel;
  }
  return kernel_set.tiled_attention != nullptr ? kTiledAttention : kPortableAttention;
}

AttentionOutput attention(Context& context, const Qkv& qkv, const AttentionMask& mask) {
  context.op_cost().flops += 4 * visible_pairs(mask) * qkv.q.size(1) * qkv.q.size(2);
  AttentionOutput attended = attention_kernel(context.kernel_set(), qkv, mask).forward(context, qkv, mask);
  if (qkv.sinks.defined()) add_sinks(context, qkv, mask, attended);
  return attended;
}

void attention_backward(Context& context, const Qkv& qkv, const AttentionMask& mask, const AttentionOutput& attended,
                        const Tensor& out_gradient, const Qkv& gradients) {
  // Backward has four matmuls. Recomputing the scores is a fifth, which is the kernel's cost and not the model's FLOPs.
  context.op_cost().flops += 8 * visible_pairs(mask) * qkv.q.size(1) * qkv.q.size(2);
  attention_kernel(context.kernel_set(), qkv, mask).backward(context, qkv, mask, attended, out_gradient, gradients);
  if (gradients.sinks.defined()) sinks_backward(context, qkv, mask, attended, out_gradient, gradients.sinks);
}

}  // namespace braid::ops
