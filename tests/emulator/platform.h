#pragma once

#include <bit>

#include <c10/util/BFloat16.h>
#include <c10/util/Float8_e4m3fn.h>
#include <c10/util/Half.h>

#include "tests/emulator/fibers.h"

// In place of nvcc and backend/kernels/cuda/platform.h.
// NOLINTBEGIN(bugprone-reserved-identifier): the names are CUDA's.
#define __global__
#define __device__
#define __shared__ static
#define __syncthreads emulator::wait_for_block
#define __syncwarp emulator::wait_for_warp
#define __shfl_xor_sync(mask, value, lane_mask) emulator::shuffle(value, lane_mask)
#define __float_as_uint std::bit_cast<uint32_t>
#define __uint_as_float std::bit_cast<float>
// NOLINTEND(bugprone-reserved-identifier)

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

template <typename... Parameters, typename... Arguments>
void launch(void (*kernel)(Parameters...), int64_t blocks, int threads, const Arguments&... arguments) {
  if (blocks > 0) emulator::run_grid(blocks, threads, [&] { kernel(arguments...); });
}

}  // namespace braid::kernels::cuda
