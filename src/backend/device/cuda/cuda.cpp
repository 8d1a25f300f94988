#include "backend/device/cuda/cuda.h"

#include <ATen/Context.h>
#include <ATen/cuda/CUDAGraph.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>

#include "backend/kernels/cuda/table.h"

namespace braid::ops::cuda {
namespace {

// Cleans up after a failed capture, which may not have ended, so that the allocator leaves capture mode.
void abandon_capture(const std::shared_ptr<at::cuda::CUDAGraph>& graph, c10::MempoolId_t pool) {
  // LibTorch's allocators may keep a pointer to the graph, so it is never destroyed.
  new std::shared_ptr(graph);
  const auto ignoring_errors = [](const auto& step) {
    try {
      step();
    } catch (const c10::Error&) {
      std::ignore = cudaGetLastError();
    }
  };
  ignoring_errors([&] { graph->capture_end(); });
  ignoring_errors([&] { c10::cuda::CUDACachingAllocator::endAllocateToPool(c10::cuda::current_device(), pool); });
}

std::function<void()> record_graph(const std::function<void()>& work) {
  // All graphs share one memory pool, because LibTorch frees an unused pool only once an allocation has failed. The
  // latest graph keeps the pool alive. It is never destroyed, since the driver may be gone at exit.
  thread_local const c10::MempoolId_t pool = at::cuda::graph_pool_handle();
  thread_local auto& latest = *new std::shared_ptr<at::cuda::CUDAGraph>;
  // The default stream cannot be captured.
  thread_local const c10::cuda::CUDAStream stream = c10::cuda::getStreamFromPool();
  c10::cuda::getCurrentCUDAStream().synchronize();
  const c10::cuda::CUDAStreamGuard on_stream(stream);
  auto graph = std::make_shared<at::cuda::CUDAGraph>();
  try {
    graph->capture_begin(pool, cudaStreamCaptureModeThreadLocal);
    work();
    graph->capture_end();
  } catch (...) {
    abandon_capture(graph, pool);
    throw;
  }
  latest = graph;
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

KernelSet kernel_set(c10::Device device, DType precision) {
  // By default, cuBLAS may reduce the partial sums of a split-K GEMM in 16 bits.
  at::globalContext().setAllowBF16ReductionCuBLAS(false);
  at::globalContext().setAllowFP16ReductionCuBLAS(false);

  const auto stream = [] { return c10::cuda::getCurrentCUDAStream().stream(); };
  KernelSet kernel_set = nvidia_kernels(kernels::cuda::table(stream), capability(device), precision);
  kernel_set.record = record_graph;
  if (!kHasCudnn) kernel_set.cudnn_attention = nullptr;
  return kernel_set;
}

}  // namespace braid::ops::cuda
