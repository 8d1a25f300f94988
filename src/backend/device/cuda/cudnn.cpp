#include <c10/cuda/CUDAStream.h>

#include "backend/device/cuda/cuda.h"
#include "backend/kernels/cuda/cudnn_attention.h"

namespace braid::ops::cuda {

std::optional<std::string> cudnn_refusal(const kernels::AttentionProblem& problem, const Gradients& gradients) {
  return kernels::cuda::CudnnAttention(problem, gradients).refusal();
}

void run_cudnn(Context& context, const kernels::AttentionProblem& problem, const Gradients& gradients) {
  const kernels::cuda::CudnnAttention call(problem, gradients);
  const Tensor layout = context.upload(call.layout());
  const Tensor workspace = context.empty({call.workspace_bytes()}, at::kByte);
  call.run(layout.mutable_data_ptr<int64_t>(), workspace.data_ptr(), c10::cuda::getCurrentCUDAStream());
}

}  // namespace braid::ops::cuda
