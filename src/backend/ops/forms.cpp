#include "backend/ops/forms.h"

#include "backend/kernels/cpu/gemm.h"
#include "backend/kernels/cpu/kernels.h"
#include "backend/ops/attention_forms.h"
#include "backend/device/cuda/cuda.h"

namespace braid::ops {

Forms fastest_forms(c10::Device device, DType precision, bool fp8) {
  if constexpr (cuda::kBuilt) {
    if (device.is_cuda()) return cuda::forms(device, precision, fp8);
  }
  if (!device.is_cpu()) return {};
  Forms forms{kernels::cpu::table()};
  forms.onednn_gemm = kernels::cpu::kHasOneDnn;
  forms.cpu_attention = &kCpuAttention;
  return forms;
}

Forms nvidia_forms(const kernels::Table& kernels, int capability, DType precision, bool fp8) {
  const bool is_16_bit = precision != DType::f32;
  const bool is_hopper_or_b200 = capability / 10 == 9 || capability / 10 == 10;
  Forms forms{kernels};
  if (!fp8 || capability < cuda::kFirstWithFp8 || precision != DType::bf16) forms.encode_rows = nullptr;
  forms.device_gemm = is_16_bit;
  // On other chips, LibTorch's own form waits for the counts and loops.
  forms.grouped_gemm = precision == DType::bf16 && is_hopper_or_b200;
  forms.efficient_attention = &kEfficientAttention;
  if (is_16_bit && capability >= cuda::kFirstWithBf16) forms.flash_attention = &kFlashAttention;
  // LibTorch's flash attention uses none of these chips' own instructions.
  if (is_16_bit && is_hopper_or_b200) forms.cudnn_attention = &kCudnnAttention;
  return forms;
}

Forms imagined_gpu_forms(int capability, DType precision, bool fp8) {
  constexpr auto kNever = [](auto...) { expect(false, "an imagined GPU runs nothing"); };
  kernels::Table kernels = kernels::cpu::table();
  kernels.add_sorted_rows = kNever;
  kernels.encode_rows = kNever;
  kernels.multiply_few_rows = nullptr;
  Forms forms = nvidia_forms(kernels, capability, precision, fp8);
  forms.record = [](const std::function<void()>& work) { return work; };
  return forms;
}

}  // namespace braid::ops
