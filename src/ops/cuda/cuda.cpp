#include "ops/cuda/cuda.h"

#include <ATen/Context.h>
#include <ATen/cuda/CUDAGraph.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>

#include "kernels/cuda/table.h"
#include "ops/attention_forms.h"

namespace braid::ops::cuda {
namespace {

std::function<void()> record_graph(const std::function<void()>& work) {
  c10::cuda::getCurrentCUDAStream().synchronize();
  // The default stream cannot be captured. One run on the other lets cuBLAS set up its workspace there.
  static thread_local const c10::cuda::CUDAStream stream = c10::cuda::getStreamFromPool();
  const c10::cuda::CUDAStreamGuard on_stream(stream);
  work();
  stream.synchronize();
  auto graph = std::make_shared<at::cuda::CUDAGraph>();
  graph->capture_begin({0, 0}, cudaStreamCaptureModeThreadLocal);
  try {
    work();
  } catch (...) {
    graph->capture_end();
    throw;
  }
  graph->capture_end();
  return [graph] { graph->replay(); };
}

}  // namespace

int capability(c10::Device device) {
  int major = 0;
  int minor = 0;
  C10_CUDA_CHECK(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device.index()));
  C10_CUDA_CHECK(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, device.index()));
  return 10 * major + minor;
}

void pin(void* memory, int64_t bytes) {
  C10_CUDA_CHECK(cudaHostRegister(memory, bytes, cudaHostRegisterPortable));
}

void unpin(void* memory) {
  C10_CUDA_CHECK_WARN(cudaHostUnregister(memory));
}

Forms forms(c10::Device device, DType precision, bool fp8) {
  // Left alone, cuBLAS may add the parts of a long sum in 16 bits.
  at::globalContext().setAllowBF16ReductionCuBLAS(false);
  at::globalContext().setAllowFP16ReductionCuBLAS(false);

  const int sm = capability(device);
  const bool narrow = precision != DType::f32;
  Forms forms{kernels::cuda::table([] { return c10::cuda::getCurrentCUDAStream().stream(); })};
  if (!fp8 || sm < kFirstWithFp8 || precision != DType::bf16) forms.encode_rows = nullptr;
  forms.device_gemm = narrow;
  // On other chips, LibTorch's own form waits for the counts and loops.
  forms.grouped_gemm = precision == DType::bf16 && (sm / 10 == 9 || sm / 10 == 10);
  forms.record = record_graph;
  forms.efficient_attention = &kEfficientAttention;
  if (narrow && sm >= kFirstWithBf16) forms.flash_attention = &kFlashAttention;
#ifdef BRAID_CUDNN
  // LibTorch's flash attention uses none of these chips' own instructions.
  if (narrow && (sm / 10 == 9 || sm / 10 == 10)) forms.cudnn_attention = &kCudnnAttention;
#endif
  return forms;
}

}  // namespace braid::ops::cuda
