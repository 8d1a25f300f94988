#pragma once

#include <optional>
#include <string>

#include "backend/device/context.h"

// What ops know of NVIDIA's GPUs. The functions exist only where kBuilt.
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

// The first compute capabilities to have each.
constexpr int kFirstWithBf16 = 80;
constexpr int kFirstWithFp8 = 89;

// 90 for sm_90.
int capability(c10::Device device);

void pin(void* memory, int64_t bytes);
void unpin(void* memory);

KernelSet kernel_set(c10::Device device, DType precision, bool fp8);

// These two exist only where kHasCudnn. Each takes attention's forward, or with gradients, its backward.
using Gradients = std::optional<kernels::AttentionGradients>;
// Why cuDNN has no plan for these shapes, if it has none. It reads no data, and compiles shapes that are new.
std::optional<std::string> cudnn_refusal(const kernels::AttentionProblem& problem, const Gradients& gradients);
void run_cudnn(Context& context, const kernels::AttentionProblem& problem, const Gradients& gradients);

}  // namespace braid::ops::cuda
