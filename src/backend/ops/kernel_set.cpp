#include "backend/ops/kernel_set.h"

#include "backend/device/cuda/cuda.h"
#include "backend/kernels/cpu/gemm.h"
#include "backend/kernels/cpu/kernels.h"
#include "backend/kernels/cuda/scan_records.h"
#include "backend/ops/attention_kernels.h"

namespace braid::ops {

KernelSet fastest_kernels(c10::Device device, DType precision) {
  if constexpr (cuda::kBuilt) {
    if (device.is_cuda()) return cuda::kernel_set(device, precision);
  }
  if (!device.is_cpu()) return {};
  KernelSet kernel_set{kernels::cpu::table()};
  kernel_set.onednn_gemm = kernels::cpu::kHasOneDnn;
  kernel_set.cpu_attention = &kCpuAttention;
  return kernel_set;
}

void choose_lossy_gemm(KernelSet& kernel_set, LossyGemm asked) {
  kernel_set.lossy_gemm = asked;
  if (asked != LossyGemm::fp8) kernel_set.drop_fp8_gemm();
  if (asked == LossyGemm::int8 || asked == LossyGemm::int8_backward) return;
  kernel_set.encode_int8_rows = nullptr;
  kernel_set.scale_sums = nullptr;
  kernel_set.int8_matmul = nullptr;
}

bool has_lossy_gemm(const KernelSet& kernel_set) {
  return kernel_set.lossy_gemm == LossyGemm::none || kernel_set.encode_fp8_rows != nullptr ||
         kernel_set.has_int8_gemm();
}

KernelSet nvidia_kernels(const kernels::Table& kernels, int capability, DType precision) {
  const bool is_16_bit = precision != DType::f32;
  const bool is_hopper_or_b200 = capability / 10 == 9 || capability / 10 == 10;
  KernelSet kernel_set{kernels};
  if (capability < cuda::kFirstWithFp8 || precision != DType::bf16) kernel_set.drop_fp8_gemm();
  kernel_set.device_gemm = is_16_bit;
  if (!is_16_bit || capability < cuda::kFirstWithBf16) kernel_set.thin_products = nullptr;
  // On other GPUs, LibTorch's grouped GEMM copies the counts to the host and loops over the groups.
  kernel_set.grouped_gemm = precision == DType::bf16 && is_hopper_or_b200;
  kernel_set.efficient_attention = &kEfficientAttention;
  if (is_16_bit && capability >= cuda::kFirstWithBf16) kernel_set.flash_attention = &kFlashAttention;
  // LibTorch's flash attention uses none of the instructions that are specific to these GPUs.
  if (is_16_bit && is_hopper_or_b200) kernel_set.cudnn_attention = &kCudnnAttention;
  return kernel_set;
}

KernelSet dry_run_gpu_kernels(int capability, DType precision) {
  constexpr auto kNever = [](auto...) { expect(false, "a dry run launches no kernels"); };
  kernels::Table kernels = kernels::cpu::table();
  kernels.encode_fp8_rows = kNever;
  kernels.encode_fp8_columns = kNever;
  kernels.rms_norm_to_fp8 = kNever;
  kernels.glu_to_fp8 = kNever;
  kernels.glu_backward_to_fp8 = kNever;
  kernels.thin_products = kNever;
  kernels.encode_int8_rows = kNever;
  kernels.scale_sums = kNever;
  kernels.int8_matmul = nullptr;
  kernels.few_rows_limit = kernels::few_rows_on_gpu;
  kernels.sample_tokens = kNever;
  kernels.tiled_attention = kNever;
  kernels.tiled_attention_backward = kNever;
  kernels.scan_workspace = kernels::cuda::scan_workspace;
  KernelSet kernel_set = nvidia_kernels(kernels, capability, precision);
  kernel_set.record = [](const std::function<void()>& work) { return work; };
  return kernel_set;
}

}  // namespace braid::ops
