#pragma once

#include <functional>

#include <c10/core/Device.h>

#include "backend/kernels/table.h"

namespace braid::ops {

struct AttentionKernel;

// Notes the kernels that `work` launches, without running them, and returns what launches them all at once. `work` must
// not wait for the device, and the tensors that it reads must stay where they are. A thread's recordings share their
// memory, so read one's results before replaying another.
using Record = std::function<void()>(const std::function<void()>& work);

// The fused form that each op has on one device. Where there is none, the op takes its portable form, in plain ATen.
struct KernelSet : kernels::Table {
  bool onednn_gemm = false;
  bool device_gemm = false;   // 16-bit factors, summed in fp32 by the device's BLAS
  bool grouped_gemm = false;  // all experts' products in one launch
  // A call goes to the first of these that suits it.
  const AttentionKernel* cpu_attention = nullptr;
  const AttentionKernel* cudnn_attention = nullptr;
  const AttentionKernel* flash_attention = nullptr;
  const AttentionKernel* efficient_attention = nullptr;
  Record* record = nullptr;
};

// All that this build has for the device and the precision, unchecked. fp8 is lossy, and so only on request.
KernelSet fastest_kernels(c10::Device device, DType precision, bool fp8 = false);

// Braid's own `kernels`, and those of NVIDIA's libraries that a card of this compute capability has.
KernelSet nvidia_kernels(const kernels::Table& kernels, int capability, DType precision, bool fp8);

// What such a card would have, as far as a dry run can tell, in any build. Nothing may be launched with them.
KernelSet imagined_gpu_kernels(int capability, DType precision, bool fp8);

}  // namespace braid::ops
