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

}  // namespace braid::ops
