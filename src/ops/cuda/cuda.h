#pragma once

#include "ops/forms.h"

// What ops know of NVIDIA's GPUs. The functions exist only where kBuilt.
namespace braid::ops::cuda {

#ifdef BRAID_CUDA
constexpr bool kBuilt = true;
#else
constexpr bool kBuilt = false;
#endif

// The first compute capabilities to have each.
constexpr int kFirstWithBf16 = 80;
constexpr int kFirstWithFp8 = 89;

// 90 for sm_90.
int capability(c10::Device device);

void pin(void* memory, int64_t bytes);
void unpin(void* memory);

Forms forms(c10::Device device, DType precision, bool fp8);

}  // namespace braid::ops::cuda
