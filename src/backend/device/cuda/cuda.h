#pragma once

#include <optional>
#include <string>

#include "backend/device/context.h"

// The interface of ops to NVIDIA GPUs. The functions are defined only if kBuilt is true.
namespace braid::ops::cuda {

#ifdef BRAID_CUDA
constexpr bool kBuilt = true;
#else
constexpr bool kBuilt = false;
#endif

#ifdef BRAID_CUDNN
constexpr bool kHasCudnn = true;
#else
constexpr bool kHasCudnn = false;
#endif

// The lowest compute capabilities that support bf16 and fp8.
constexpr int kFirstWithBf16 = 80;
constexpr int kFirstWithFp8 = 89;

// Returns the compute capability, such as 90 for sm_90.
int capability(c10::Device device);

void pin(void* memory, int64_t bytes);
void unpin(void* memory);

KernelSet kernel_set(c10::Device device, DType precision);

// The next two functions are defined only if kHasCudnn is true. They stand for attention's forward pass, or for its
// backward pass if `gradients` is set.
using Gradients = std::optional<kernels::AttentionGradients>;
// Returns the reason if cuDNN has no plan for these shapes. It reads no data, but compiles a graph for a new shape.
std::optional<std::string> cudnn_refusal(const kernels::AttentionProblem& problem, const Gradients& gradients);
void run_cudnn(Context& context, const kernels::AttentionProblem& problem, const Gradients& gradients);

}  // namespace braid::ops::cuda
