#include "kernels/cuda/cudnn_attention.h"

#include <ATen/Context.h>
#include <c10/cuda/CUDAStream.h>

#include "ops/attention_forms.h"
#include "ops/rows.h"

namespace braid::ops {
namespace {

using kernels::cuda::CudnnAttention;

// Below this, attention is too small a part of a step to be worth building a graph for.
constexpr int64_t kShortestForCudnn = 256;

// Its backward adds with atomics. Nor is it given a cache, whose unwritten rows it might read.
bool suits_cudnn(const Qkv& qkv, const AttentionMask& mask) {
  const int64_t size = qkv.q.size(2);
  if (at::globalContext().deterministicAlgorithms() || !suits_gpu_kernels(qkv, mask)) return false;
  return size % 16 == 0 && size <= 128 && mask.longest(&AttentionSpan::queries) >= kShortestForCudnn &&
         !mask.hides_early_keys() && mask.spans.back().key_begin + mask.spans.back().keys == qkv.k.size(0);
}

void run_cudnn(Context& context, const CudnnAttention& call) {
  const Tensor layout = context.upload(call.layout());
  const Tensor workspace = context.empty({call.workspace_bytes()}, at::kByte);
  if (!context.dry())
    call.run(layout.mutable_data_ptr<int64_t>(), workspace.data_ptr(), c10::cuda::getCurrentCUDAStream());
}

Attended cudnn_forward(Context& context, const Qkv& qkv, const AttentionMask& mask) {
  Attended attended = empty_attended(context, qkv);
  run_cudnn(context, CudnnAttention(problem_of(qkv, mask, attended)));
  return attended;
}

void cudnn_backward(Context& context, const Qkv& qkv, const AttentionMask& mask, const Attended& attended,
                    const Tensor& out_gradient, const Qkv& gradients) {
  // Its workspace repeats these two for each query head, gaps between rows included.
  const Tensor keys = context.activations(qkv.k.sizes());
  const Tensor values = context.activations(qkv.v.sizes());
  run_cudnn(context, CudnnAttention(problem_of(qkv, mask, attended),
                                    {{heads(out_gradient), heads(gradients.q), heads(keys), heads(values)}}));
  copy(context, keys, gradients.k);
  copy(context, values, gradients.v);
}

}  // namespace

const AttentionForm kCudnnAttention{suits_cudnn, cudnn_forward, cudnn_backward};

}  // namespace braid::ops
