#pragma once

// The null GPU: a stand-in for an H100, which is preloaded under the real libtorch_cuda. It runs no kernel, so it
// checks no numbers. It checks what the host asks of the card, and writes each request as a line of
// $NULL_GPU_LOG/PID.log.
//
//   NULL_GPU_COUNT          how many cards there are; 1 if unset
//   NULL_GPU_MIB            the memory of each; an H100's if unset
//   NULL_GPU_NCCL_MIB       what a communicator takes of that; 300 if unset
//   NULL_GPU_CRASH          a kernel whose name holds this text reads an illegal address
//   NULL_GPU_COMPARE        if set, Braid's start-up check compares results, and so every kernel fails it
//   NULL_GPU_REFUSED_FORWARD, NULL_GPU_REFUSED_BACKWARD   cuDNN has no plan for rows of this length or more
//   NULL_GPU_EXPERTS, NULL_GPU_EXPERT_ROWS                a download of so many int32 gives each expert so many rows

#include <cstdint>
#include <format>
#include <mutex>
#include <span>
#include <string>
#include <string_view>

#include <cuda_runtime_api.h>

namespace null_gpu {

constexpr int64_t kMib = 1 << 20;

// LibTorch calls the card before this library's globals are made and after they are destroyed, so state lives here.
template <typename State>
State& the() {
  static State& state = *new State;
  return state;
}

// Every call holds this, since the card is one thing to all threads.
inline std::unique_lock<std::recursive_mutex> lock_card() {
  return std::unique_lock(the<std::recursive_mutex>());
}

// device.cpp

int64_t setting(const char* name, int64_t usual = 0);
int current_device();
void log_line(std::string_view line);

// Returns the error, and keeps it for cudaGetLastError. An illegal address spoils the context, and is never cleared.
cudaError_t fail(cudaError_t error);
cudaError_t context_status();

// The same for a mistake of the host's, which fails the test that made it.
cudaError_t fault(cudaError_t error, std::string_view what);

// memory.cpp

struct Operand {
  const void* address;
  size_t bytes;
};
bool is_on_device(Operand operand);
// Memory that a library takes for itself. Returns false if the card has too little.
bool take_outside_allocator(int64_t bytes);
// The bytes from `address` to the end of the small upload that last wrote there, if there was one.
std::span<const std::byte> uploaded_at(const void* address);

// The next download holds the sampler's results for this many rows.
void expect_samples(int64_t rows);

// streams.cpp

// Checks a piece of work and puts it on the stream, or in the graph that the stream is capturing.
cudaError_t enqueue(cudaStream_t stream, const std::string& line, std::span<const Operand> operands = {});
// The host waits until the stream is idle.
cudaError_t wait_for(cudaStream_t stream, std::string_view call);
// For calls that a capture forbids, such as cudaMalloc.
cudaError_t refuse_during_capture(std::string_view call);

}  // namespace null_gpu
