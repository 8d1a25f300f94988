#include "backend/ops/kernel_set.h"

#include "backend/device/cuda/cuda.h"
#include "backend/kernels/cpu/gemm.h"
#include "backend/kernels/cpu/kernels.h"
#include "backend/kernels/cuda/scan_records.h"
#include "backend/ops/attention_kernels.h"

namespace braid::ops {

KernelSet fastest_kernels(c10::Device device, DType precision, bool fp8) {
  if constexpr (cuda::kBuilt) {
    if (device.is_cuda()) return cuda::kernel_set(device, precision, fp8);
  }
  if (!device.is_cpu()) return {};
  KernelSet kernel_set{kernels::cpu::table()};
  kernel_set.onednn_gemm = kernels::cpu::kHasOneDnn;
  kernel_set.cpu_attention = &kCpuAttention;
  return kernel_set;
}

KernelSet nvidia_kernels(const kernels::Table& kernels, int capability, DType precision, bool fp8) {
  const bool is_16_bit = precision != DType::f32;
  const bool is_hopper_or_b200 = capability / 10 == 9 || capability / 10 == 10;
  KernelSet kernel_set{kernels};
  if (!fp8 || capability < cuda::kFirstWithFp8 || precision != DType::bf16) kernel_set.encode_rows = nullptr;
  kernel_set.device_gemm = is_16_bit;
  // On other GPUs, LibTorch's grouped GEMM copies the counts to the host and loops over the groups.
  kernel_set.grouped_gemm = precision == DType::bf16 && is_hopper_or_b200;
  kernel_set.efficient_attention = &kEfficientAttention;
  if (is_16_bit && capability >= cuda::kFirstWithBf16) kernel_set.flash_attention = &kFlashAttention;
  // LibTorch's flash attention uses none of the instructions that are specific to these GPUs.
  if (is_16_bit && is_hopper_or_b200) kernel_set.cudnn_attention = &kCudnnAttention;
  return kernel_set;
}

KernelSet dry_run_gpu_kernels(int capability, DType precision, bool fp8) {
  constexpr auto kNever = [](auto...) { expect(false, "a dry run launches no kernels"); };
  kernels::Table kernels = kernels::cpu::table();
  kernels.add_sorted_rows = kNever;
  kernels.encode_rows = kNever;
  kernels.multiply_few_rows = nullptr;
  kernels.scan_workspace = kernels::cuda::scan_workspace;
  KernelSet kernel_set = nvidia_kernels(kernels, capability, precision, fp8);
  kernel_set.record = [](const std::function<void()>& work) { return work; };
  return kernel_set;
}

}  // namespace braid::ops
