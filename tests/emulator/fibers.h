#pragma once

#include <cstdint>
#include <functional>

// Runs a CUDA grid on the CPU, with a fiber for each thread of a block. One warp runs as far as it can before the next
// starts, so that a missing barrier always shows in one order or the other.
namespace emulator {

struct Index {
  unsigned x = 0;
};

inline bool reversed = false;     // the order of blocks, of warps and of lanes
inline int skipped_barrier = -1;  // to plant a fault: which of each thread's __syncthreads does nothing

// Throws if the block deadlocks.
void run_grid(int64_t blocks, int threads, const std::function<void()>& kernel);

void wait_for_block();
void wait_for_warp();
float shuffle(float value, int lane_mask);

inline Index threadIdx;
inline Index blockIdx;
inline Index blockDim;
inline Index gridDim;

}  // namespace emulator
