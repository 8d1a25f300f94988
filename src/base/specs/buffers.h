#pragma once

#include "base/specs/strategy.h"

// The fixed-size staging buffers of a rank. The parameter store allocates them, and the planner counts them, from these
// sizes.
namespace braid {

// Tensors are read from and written to files this many elements at a time.
constexpr int64_t kStagedElements = 1 << 20;

// O_DIRECT transfers whole blocks of this size, at aligned addresses and offsets.
constexpr int64_t kDiskBlock = 4096;
constexpr int kDiskDepth = 4;  // requests in flight in each direction, each with its own buffer

// The optimizer updates an offloaded shard in slices: one is read while one is updated and one is written.
constexpr int kSlicesInFlight = 3;
constexpr int64_t kSliceBytesPerElement = 18;  // at most: weights, gradients, two moments and the 16-bit copy

struct BufferSizes {
  BufferSizes(const ModelSpec& model, const Strategy& strategy, bool on_cpu);

  int64_t disk_bytes() const { return disk_request_bytes * 2 * kDiskDepth; }
  int64_t update_bytes() const { return kSlicesInFlight * slice_elements * kSliceBytesPerElement; }

  PerStream<int64_t> staged_elements;  // gradients that are waiting to be accumulated
  int64_t disk_request_bytes = 0;
  int64_t slice_elements = 0;
};

}  // namespace braid
