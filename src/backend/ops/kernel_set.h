#pragma once

#include <functional>

#include <c10/core/Device.h>

#include "backend/kernels/table.h"

namespace braid::ops {

struct AttentionKernel;

// Captures the kernels that `work` launches in a CUDA graph, without running them, and returns a function that replays
// it. `work` must not wait for the device, and the tensors that it reads must keep their addresses. A thread's graphs
// share one memory pool, so read one's results before replaying another.
using Record = std::function<void()>(const std::function<void()>& work);

// The fused kernels of one device. An op that has none uses its portable implementation, in plain ATen.
struct KernelSet : kernels::Table {
  bool onednn_gemm = false;
  bool device_gemm = false;   // 16-bit operands, accumulated in fp32 by the device's BLAS
  bool grouped_gemm = false;  // all experts' GEMMs in one launch
  // Attention uses the first of these that supports the call, and otherwise the table's `tiled_attention`.
  const AttentionKernel* cpu_attention = nullptr;
  const AttentionKernel* cudnn_attention = nullptr;
  const AttentionKernel* flash_attention = nullptr;
  const AttentionKernel* efficient_attention = nullptr;
  Record* record = nullptr;
  LossyGemm lossy_gemm = LossyGemm::none;

  bool has_int8_gemm() const { return int8_matmul != nullptr || encode_int8_rows != nullptr; }
  void drop_fp8_gemm() {
    encode_fp8_rows = nullptr;
    encode_fp8_columns = nullptr;
    rms_norm_to_fp8 = nullptr;
    glu_to_fp8 = nullptr;
    glu_backward_to_fp8 = nullptr;
  }
};

// Returns all of this build's kernels for the device and precision, unchecked.
KernelSet fastest_kernels(c10::Device device, DType precision);

// Sets `lossy_gemm`, and drops the lossy kernels that it does not use, so that they are not checked.
void choose_lossy_gemm(KernelSet& kernel_set, LossyGemm asked);
// Whether the set has the kernels of its `lossy_gemm`.
bool has_lossy_gemm(const KernelSet& kernel_set);

// Returns Braid's own `kernels`, plus those of NVIDIA's libraries that this compute capability supports.
KernelSet nvidia_kernels(const kernels::Table& kernels, int capability, DType precision);

// Returns a stand-in for such a GPU's kernels, for dry runs in any build. They must never be launched.
KernelSet dry_run_gpu_kernels(int capability, DType precision);

}  // namespace braid::ops
