#include <mutex>

#include <ATen/Context.h>

#include "backend/device/cuda/cuda.h"
#include "backend/kernels/cuda/cudnn_sizes.h"
#include "backend/ops/attention_kernels.h"
#include "backend/ops/rows.h"

// A dry run assumes that cuDNN accepts every shape. The fallback kernels need less memory, so the plan still holds.
namespace braid::ops {
namespace {

// Below this many queries, attention is too small a part of a step to be worth building a graph for.
constexpr int64_t kShortestForCudnn = 256;

// cuDNN's backward uses atomics, so it is not deterministic. A prefill would have to wait while a graph compiles. A
// sliding window is refused even where it masks nothing, since the plan is for the longest sequences, where it does.
bool suits_cudnn(const Qkv& qkv, const AttentionMask& mask) {
  if (at::globalContext().deterministicAlgorithms() || mask.is_prefill || mask.scores.window > 0) return false;
  // The graphs are built with the default scale. Sinks need log-sum-exps in a known layout, and a fallback has another.
  if (mask.scores.scale || qkv.sinks.defined()) return false;
  if (!mask.is_causal()) return false;
  const int64_t size = qkv.q.size(2);
  return suits_gpu_kernels(qkv, mask) && size % 16 == 0 && size <= 128 &&
         mask.longest(&AttentionSpan::queries) >= kShortestForCudnn &&
         std::ranges::count(mask.spans, 0, &AttentionSpan::queries) == 0 &&
         mask.spans.back().key_begin + mask.spans.back().keys == qkv.k.size(0);
}

kernels::Heads dense_like(const Tensor& x) {
  return {nullptr, dtype_of(x), x.size(0), x.size(1), x.size(2), x.size(1) * x.size(2)};
}

const char* name_of(const AttentionKernel& kernel) {
  if (&kernel == &kTiledAttention) return "tiled";
  return &kernel == &kFlashAttention ? "flash" : "memory-efficient";
}

// Returns the fallback kernel if cuDNN has no plan for these shapes, and otherwise null. The answer for a shape never
// changes, so backward knows which kernel ran forward.
const AttentionKernel* fallback_kernel(const Context& context, const Qkv& qkv, const AttentionMask& mask,
                                       const cuda::Gradients& gradients = {}) {
  std::optional<std::string> refusal;
  if constexpr (cuda::kHasCudnn) {
    const kernels::AttentionProblem shapes{heads(qkv.q), heads(qkv.k), heads(qkv.v), dense_like(qkv.q), {}, mask.spans};
    if (!context.dry()) refusal = cuda::cudnn_refusal(shapes, gradients);
  }
  if (!refusal) return nullptr;
  KernelSet others = context.kernel_set();
  others.cudnn_attention = nullptr;
  const AttentionKernel& fallback = attention_kernel(others, qkv, mask);
  // The start-up check enables no other fused kernel, and must not pass by falling back to the portable one.
  if (&fallback == &kPortableAttention)
    throw RunError("cuDNN refuses a shape that no other kernel takes: {}", *refusal);
  static std::once_flag once;
  std::call_once(once, [&] {
    // Bypasses the log, which prints only on rank 0.
    fmt::print(stderr, "cuDNN refuses rows of {} tokens, so shapes that it refuses go to {} attention: {}\n",
               mask.longest(&AttentionSpan::keys), name_of(fallback), *refusal);
  });
  return &fallback;
}

void run_or_count(Context& context, const kernels::AttentionProblem& problem, const cuda::Gradients& gradients = {}) {
  if constexpr (cuda::kHasCudnn) {
    if (!context.dry()) return cuda::run_cudnn(context, problem, gradients);
  }
  if (gradients) context.count_workspace(kernels::cuda::cudnn_workspace_bytes(*gradients));
}

AttentionOutput cudnn_forward(Context& context, const Qkv& qkv, const AttentionMask& mask) {
  if (const AttentionKernel* other = fallback_kernel(context, qkv, mask)) return other->forward(context, qkv, mask);
  const int64_t rows = kernels::cuda::cudnn_lse_rows(qkv.q.size(0), mask.spans.size());
  AttentionOutput attended{context.activations(qkv.q.sizes()), context.empty({rows, qkv.q.size(1)})};
  run_or_count(context, problem_of(qkv, mask, attended));
  return attended;
}

void cudnn_backward(Context& context, const Qkv& qkv, const AttentionMask& mask, const AttentionOutput& attended,
                    const Tensor& out_gradient, const Qkv& gradients) {
  if (const AttentionKernel* other = fallback_kernel(context, qkv, mask))
    return other->backward(context, qkv, mask, attended, out_gradient, gradients);
  // The gradients of k and v are contiguous: the workspace repeats them for each query head, row gaps included.
  kernels::AttentionGradients views{heads(out_gradient), heads(gradients.q), dense_like(qkv.k), dense_like(qkv.v)};
  // Each kernel has its own layout of log-sum-exps, so the fallback runs its own forward first.
  if (const AttentionKernel* other = fallback_kernel(context, qkv, mask, views))
    return other->backward(context, qkv, mask, other->forward(context, qkv, mask), out_gradient, gradients);
  const Tensor keys = context.activations(qkv.k.sizes());
  const Tensor values = context.activations(qkv.v.sizes());
  views.k = heads(keys);
  views.v = heads(values);
  run_or_count(context, problem_of(qkv, mask, attended), views);
  copy(context, keys, gradients.k);
  copy(context, values, gradients.v);
}

}  // namespace

const AttentionKernel kCudnnAttention{suits_cudnn, cudnn_forward, cudnn_backward};

}  // namespace braid::ops
