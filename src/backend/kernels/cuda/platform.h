#pragma once

// All that the kernels need of nvcc and the runtime. The tests' emulator defines the same names, and so runs their
// source on a CPU.
#ifdef __CUDACC__

#include <cstdint>
#include <stdexcept>

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

namespace braid::kernels::cuda {

using Bf16 = __nv_bfloat16;
using F16 = __half;

__device__ inline uint8_t to_fp8(float value) {
  return __nv_cvt_float_to_fp8(value, __NV_SATFINITE, __NV_E4M3);
}

// With a plain assignment, nvcc sometimes splits the 16-byte store.
__device__ inline void store_16_bytes(void* to, const void* from) {
  __stwb(static_cast<uint4*>(to), *static_cast<const uint4*>(from));
}

inline cudaStream_t (*current_stream)() = nullptr;

template <typename... Parameters, typename... Arguments>
void launch(void (*kernel)(Parameters...), int64_t blocks, int threads, const Arguments&... arguments) {
  if (blocks == 0) return;
  kernel<<<static_cast<unsigned>(blocks), threads, 0, current_stream()>>>(arguments...);
  if (const cudaError_t error = cudaGetLastError(); error != cudaSuccess)
    throw std::runtime_error(cudaGetErrorString(error));
}

}  // namespace braid::kernels::cuda

#endif
