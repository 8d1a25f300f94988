// Kernels that nvcc or NVRTC compiled. A launch is checked against the card's limits, and logged by name.

#include <algorithm>
#include <tuple>
#include <unordered_map>
#include <vector>

#include <cuda.h>

#include "tests/null_gpu/card/card.h"

namespace null_gpu {
namespace {

struct Kernel {
  const char* name = "unknown";
  size_t most_shared_bytes = 48 << 10;
};

// By the address of the host's stub, which is also a kernel's handle.
using KernelChoice = std::unordered_map<const void*, Kernel>;

struct Launch {
  dim3 grid;
  dim3 block;
  size_t shared_bytes;
  cudaStream_t stream;
};

// The arguments of a launch may launch kernels of their own.
thread_local std::vector<Launch> configured;

cudaError_t launch_kernel(const void* handle, const Launch& launch) {
  const auto lock = lock_card();
  const Kernel& kernel = the<KernelChoice>()[handle];
  const auto& [grid, block, shared_bytes, stream] = launch;
  const int64_t threads = int64_t{block.x} * block.y * block.z;
  const bool grid_fits =
      std::min({grid.x, grid.y, grid.z}) > 0 && grid.x <= INT32_MAX && std::max(grid.y, grid.z) < 65'536;
  if (!grid_fits || threads == 0 || threads > 1024 || block.z > 64 || shared_bytes > kernel.most_shared_bytes) {
    return fault(cudaErrorInvalidConfiguration,
                 std::format("{} was launched with {} x {} x {} blocks of {} threads and {} shared bytes", kernel.name,
                             grid.x, grid.y, grid.z, threads, shared_bytes));
  }
  if (std::string_view(kernel.name).find("sample_kernel") != std::string_view::npos) expect_samples(grid.x);
  return enqueue(stream, std::format("launch {}", kernel.name));
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier): nvcc's generated code calls these names.
extern "C" {

void** __cudaRegisterFatBinary(void* binary) {
  return static_cast<void**>(binary);
}

void __cudaRegisterFatBinaryEnd() {}
void __cudaUnregisterFatBinary() {}
void __cudaRegisterVar() {}

void __cudaRegisterFunction(void** /*binary*/, const char* stub, char* /*function*/, const char* name) {
  const auto lock = lock_card();
  the<KernelChoice>()[stub].name = name;
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t stream) {
  configured.push_back({grid, block, shared_bytes, stream});
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes, cudaStream_t* stream) {
  const Launch& last = configured.back();
  std::tie(*grid, *block, *shared_bytes, *stream) = std::tie(last.grid, last.block, last.shared_bytes, last.stream);
  configured.pop_back();
  return cudaSuccess;
}

cudaError_t __cudaGetKernel(const void** handle, const void* stub) {
  *handle = stub;
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(const void* handle, dim3 grid, dim3 block, void** /*arguments*/, size_t shared_bytes,
                               cudaStream_t stream) {
  return launch_kernel(handle, {grid, block, shared_bytes, stream});
}
// NOLINTEND(bugprone-reserved-identifier)

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* stub, void** /*arguments*/) {
  return launch_kernel(stub, {config->gridDim, config->blockDim, config->dynamicSmemBytes, config->stream});
}

cudaError_t cudaFuncSetAttribute(const void* stub, cudaFuncAttribute attribute, int value) {
  const auto lock = lock_card();
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) return cudaSuccess;
  if (value > 227 << 10) return fault(cudaErrorInvalidValue, "a kernel asked for more shared memory than there is");
  the<KernelChoice>()[stub].most_shared_bytes = value;
  return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* /*stub*/) {
  *attributes = {.maxThreadsPerBlock = 1024, .numRegs = 32, .ptxVersion = 90, .binaryVersion = 90};
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void* /*stub*/, int /*threads*/,
                                                                   size_t /*shared_bytes*/, unsigned /*flags*/) {
  *blocks = 2;
  return cudaSuccess;
}

// CUTLASS describes its operands with this for Hopper's copy engine.
CUresult cuTensorMapEncodeTiled(CUtensorMap* /*map*/, CUtensorMapDataType /*type*/, cuuint32_t /*rank*/, void* address,
                                const cuuint64_t* /*sizes*/, const cuuint64_t* /*strides*/, const cuuint32_t* /*box*/,
                                const cuuint32_t* /*steps*/, CUtensorMapInterleave /*interleave*/,
                                CUtensorMapSwizzle /*swizzle*/, CUtensorMapL2promotion /*promotion*/,
                                CUtensorMapFloatOOBfill /*fill*/) {
  if (reinterpret_cast<uintptr_t>(address) % 16 == 0) return CUDA_SUCCESS;
  return static_cast<CUresult>(fault(cudaErrorInvalidValue, "a tensor map's address is not a multiple of 16"));
}
}

}  // namespace null_gpu
