#include "ops/forms.h"

#include "kernels/cpu/gemm.h"
#include "kernels/cpu/kernels.h"
#include "ops/attention_forms.h"
#include "ops/cuda/cuda.h"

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

Forms imagined_gpu_forms(DType precision, bool fp8) {
  constexpr auto kNever = [](auto...) { expect(false, "an imagined GPU runs nothing"); };
  Forms forms{kernels::cpu::table()};
  forms.add_sorted_rows = kNever;
  forms.multiply_few_rows = nullptr;
  if (fp8) forms.encode_rows = kNever;
  forms.device_gemm = precision != DType::f32;
  forms.grouped_gemm = precision == DType::bf16;
  forms.efficient_attention = &kEfficientAttention;
  if (precision == DType::bf16) forms.flash_attention = &kFlashAttention;
  return forms;
}

}  // namespace braid::ops
