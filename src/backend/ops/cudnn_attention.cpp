#include <mutex>

#include <ATen/Context.h>

#include "backend/device/cuda/cuda.h"
#include "backend/kernels/cuda/cudnn_sizes.h"
#include "backend/ops/attention_kernels.h"
#include "backend/ops/rows.h"

// A dry run takes it that cuDNN accepts every shape. The forms that replace it need less memory, so the plan holds.
namespace braid::ops {
namespace {

// Below this, attention is too small a part of a step to be worth building a graph for.
constexpr int64_t kShortestForCudnn = 256;

// Its backward adds with atomics. A prefill would have to wait while a graph compiles. A window is refused even where
// it hides nothing, since the plan is made for the longest rows, where it does.
bool suits_cudnn(const Qkv& qkv, const AttentionMask& mask) {
  if (at::globalContext().deterministicAlgorithms() || mask.is_prefill || mask.window > 0) return false;
  const int64_t size = qkv.q.size(2);
  return suits_gpu_kernels(qkv, mask) && size % 16 == 0 && size <= 128 &&
         mask.longest(&AttentionSpan::queries) >= kShortestForCudnn &&
         std::ranges::count(mask.spans, 0, &AttentionSpan::queries) == 0 &&
         mask.spans.back().key_begin + mask.spans.back().keys == qkv.k.size(0);
}

kernels::Heads dense_like(const Tensor& x) {
  return {nullptr, dtype_of(x), x.size(0), x.size(1), x.size(2), x.size(1) * x.size(2)};
}

// Gives the form that takes over if cuDNN has no plan for these shapes, and else null. The answer for a shape never
// changes, so backward knows which form ran forward.
const AttentionKernel* replacement(const Context& context, const Qkv& qkv, const AttentionMask& mask,
                                   const cuda::Gradients& gradients = {}) {
  std::optional<std::string> refusal;
  if constexpr (cuda::kHasCudnn) {
    const kernels::AttentionProblem shapes{heads(qkv.q), heads(qkv.k), heads(qkv.v), dense_like(qkv.q), {}, mask.spans};
    if (!context.dry()) refusal = cuda::cudnn_refusal(shapes, gradients);
  }
  if (!refusal) return nullptr;
  KernelSet others = context.kernel_set();
  others.cudnn_attention = nullptr;
  const AttentionKernel& form = attention_kernel(others, qkv, mask);
  // The start-up check has no other form, and must not pass by the portable one.
  if (&form == &kPortableAttention) throw RunError("cuDNN refuses a shape that no other kernel takes: {}", *refusal);
  static std::once_flag once;
  std::call_once(once, [&] {
    // Not through the log, in which only the first rank speaks.
    fmt::print(stderr, "cuDNN refuses rows of {} tokens, so shapes that it refuses go to {} attention: {}\n",
               mask.longest(&AttentionSpan::keys), &form == &kFlashAttention ? "flash" : "memory-efficient", *refusal);
  });
  return &form;
}

void run_or_count(Context& context, const kernels::AttentionProblem& problem, const cuda::Gradients& gradients = {}) {
  if constexpr (cuda::kHasCudnn) {
    if (!context.dry()) return cuda::run_cudnn(context, problem, gradients);
  }
  if (gradients) context.count_workspace(kernels::cuda::cudnn_workspace_bytes(*gradients));
}

Attended cudnn_forward(Context& context, const Qkv& qkv, const AttentionMask& mask) {
  if (const AttentionKernel* other = replacement(context, qkv, mask)) return other->forward(context, qkv, mask);
  const int64_t rows = kernels::cuda::cudnn_log_sum_rows(qkv.q.size(0), mask.spans.size());
  Attended attended{context.activations(qkv.q.sizes()), context.empty({rows, qkv.q.size(1)})};
  run_or_count(context, problem_of(qkv, mask, attended));
  return attended;
}

void cudnn_backward(Context& context, const Qkv& qkv, const AttentionMask& mask, const Attended& attended,
                    const Tensor& out_gradient, const Qkv& gradients) {
  if (const AttentionKernel* other = replacement(context, qkv, mask))
    return other->backward(context, qkv, mask, attended, out_gradient, gradients);
  // The gradients of k and v are dense: the workspace repeats them for each query head, gaps between rows included.
  kernels::AttentionGradients views{heads(out_gradient), heads(gradients.q), dense_like(qkv.k), dense_like(qkv.v)};
  // Each form lays out its log-sum-exps in its own way, so the other one runs its forward first.
  if (const AttentionKernel* other = replacement(context, qkv, mask, views))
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
