#pragma once

#include <bit>
#include <utility>

#include <c10/util/BFloat16.h>
#include <c10/util/Float8_e4m3fn.h>
#include <c10/util/Half.h>

#include "tests/emulator/fibers.h"

// In place of nvcc and backend/kernels/cuda/platform.h.
// NOLINTBEGIN(bugprone-reserved-identifier): the names are CUDA's.
#define __global__
#define __device__
#define __launch_bounds__(threads, blocks)
#define __grid_constant__
#define __shared__ static
#define __threadfence()
#define __syncthreads emulator::wait_for_block
#define __syncwarp emulator::wait_for_warp
#define __shfl_xor_sync(mask, value, lane_mask) emulator::shuffle(value, lane_mask)
#define __float_as_uint std::bit_cast<uint32_t>
#define __uint_as_float std::bit_cast<float>
// NOLINTEND(bugprone-reserved-identifier)
#define BRAID_IN_BOUNDS [[gnu::no_sanitize("address", "undefined")]]

namespace braid::kernels::cuda {

using emulator::blockDim;
using emulator::blockIdx;
using emulator::gridDim;
using emulator::threadIdx;

using Bf16 = c10::BFloat16;
using F16 = c10::Half;

inline uint8_t to_fp8(float value) {
  return c10::Float8_e4m3fn(value).x;
}

inline void store_16_bytes(void* to, const void* from) {
  *static_cast<__int128*>(to) = *static_cast<const __int128*>(from);
}

// The emulator runs one thread at a time.
inline void atomicMax(uint32_t* to, uint32_t value) {  // NOLINT(readability-identifier-naming): CUDA's name
  if (value > *to) *to = value;
}

inline uint32_t atomicInc(uint32_t* to, uint32_t last) {  // NOLINT(readability-identifier-naming): CUDA's name
  return std::exchange(*to, *to >= last ? 0 : *to + 1);
}

inline int not_hoisted(int value) {
  return value;
}

constexpr bool kHasTf32 = true;

inline float to_tf32(float value) {
  return std::bit_cast<float>((std::bit_cast<uint32_t>(value) + 0x1000) & ~0x1FFFU);
}

BRAID_IN_BOUNDS inline void add_tf32_products(const float* a, const float* b, int stride, float (&sums)[4]) {
  const int lane = static_cast<int>(threadIdx.x % 32);
  for (int i = 0; i < 4; ++i) {
    const int in_a = (lane / 4 + i / 2 * 8) * stride;
    const int in_b = (lane % 4 * 2 + i % 2) * stride;
    for (int depth = 0; depth < 8; ++depth) sums[i] += a[in_a + depth] * b[in_b + depth];
  }
}

constexpr int kSquare = 16;

// A lane holds half of a row.
struct LaneSums {
  static int row() { return static_cast<int>(threadIdx.x % 32 / 2); }
  static int column(int i) { return static_cast<int>(threadIdx.x % 2 * 8) + i; }

  float values[8]{};
};
using SquareSums = LaneSums;

template <bool kATransposed, bool kBTransposed, typename T>
BRAID_IN_BOUNDS void add_square_product(const T* a, const T* b, int stride, SquareSums& sums) {
  const int row = SquareSums::row();
  for (int depth = 0; depth < kSquare; ++depth) {
    const float left = a[kATransposed ? depth * stride + row : row * stride + depth];
    for (int i = 0; i < 8; ++i) {
      const int column = SquareSums::column(i);
      sums.values[i] += left * static_cast<float>(b[kBTransposed ? column * stride + depth : depth * stride + column]);
    }
  }
}

inline void store_square(const SquareSums& sums, float* to, int stride) {
  for (int i = 0; i < 8; ++i) to[SquareSums::row() * stride + SquareSums::column(i)] = sums.values[i];
}

template <typename... Parameters, typename... Arguments>
void launch(void (*kernel)(Parameters...), int64_t blocks, int threads, const Arguments&... arguments) {
  if (blocks > 0) emulator::run_grid(blocks, threads, [&] { kernel(arguments...); });
}

}  // namespace braid::kernels::cuda
