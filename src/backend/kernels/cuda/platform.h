#pragma once

// All that the kernels need of nvcc and the runtime. The tests' emulator defines the same names, and so runs their
// source on a CPU.
#ifdef __CUDACC__

#include <cstdint>
#include <stdexcept>
#include <type_traits>

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <mma.h>

// Marks a hot function whose accesses have constant bounds, so that the emulator need not check them.
#define BRAID_IN_BOUNDS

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

// Hides a value from the optimiser, which would otherwise move all that depends on it out of a loop and into registers.
__device__ inline int not_hoisted(int value) {
  asm volatile("" : "+r"(value));
  return value;
}

#if __CUDA_ARCH__ >= 800
constexpr bool kHasTf32 = true;
#else
constexpr bool kHasTf32 = false;
#endif

__device__ inline float to_tf32(float value) {
  uint32_t bits = 0;
#if __CUDA_ARCH__ >= 800
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
#endif
  return __uint_as_float(bits);
}

// One tensor-core instruction of the whole warp. It multiplies 16 rows of `a` with 8 rows of `b`, each of which has 8
// TF32 values. Lane 4g + t adds to `sums` the products of a's rows g and g + 8 with b's rows 2t and 2t + 1.
__device__ inline void add_tf32_products(const float* a, const float* b, int stride, float (&sums)[4]) {
#if __CUDA_ARCH__ >= 800
  const int own = threadIdx.x % 32 / 4 * stride + threadIdx.x % 4;
  const auto bits = [&](const float* rows, int offset) { return __float_as_uint(rows[own + offset]); };
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(bits(a, 0)), "r"(bits(a, 8 * stride)), "r"(bits(a, 4)), "r"(bits(a, 8 * stride + 4)), "r"(bits(b, 0)),
        "r"(bits(b, 4)));
#endif
}

// Tensor cores multiply squares of 16-bit values, which lie in shared memory at 32-byte boundaries. A whole warp makes
// each call, and its lanes hold the sums among them.
constexpr int kSquare = 16;

struct SquareSums {
  __device__ SquareSums() { nvcuda::wmma::fill_fragment(values, 0.F); }

  nvcuda::wmma::fragment<nvcuda::wmma::accumulator, kSquare, kSquare, kSquare, float> values;
};

template <bool kATransposed, bool kBTransposed, typename T>
__device__ void add_square_product(const T* a, const T* b, int stride, SquareSums& sums) {
#if __CUDA_ARCH__ >= 800
  using namespace nvcuda::wmma;
  fragment<matrix_a, kSquare, kSquare, kSquare, T, std::conditional_t<kATransposed, col_major, row_major>> left;
  fragment<matrix_b, kSquare, kSquare, kSquare, T, std::conditional_t<kBTransposed, col_major, row_major>> right;
  load_matrix_sync(left, a, stride);
  load_matrix_sync(right, b, stride);
  mma_sync(sums.values, left, right, sums.values);
#endif
}

__device__ inline void store_square(const SquareSums& sums, float* to, int stride) {
  nvcuda::wmma::store_matrix_sync(to, sums.values, stride, nvcuda::wmma::mem_row_major);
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
