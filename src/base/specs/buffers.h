#pragma once

#include "base/specs/strategy.h"

// The fixed buffers that a rank's data passes through. The store makes them, and the planner counts them, from here.
namespace braid {

// Tensors pass to and from files this many elements at a time.
constexpr int64_t kStagedElements = 1 << 20;

// O_DIRECT moves whole blocks of this size, between aligned places.
constexpr int64_t kDiskBlock = 4096;
constexpr int kDiskDepth = 4;  // requests in flight in each direction, each with its own buffer

// An offloaded shard is updated in slices: one is read while one is updated and one is written.
constexpr int kSlicesInFlight = 3;
constexpr int64_t kSliceBytesPerElement = 18;  // weights, gradients, two moments and the 16-bit copy, at their widest

struct BufferSizes {
  BufferSizes(const ModelSpec& model, const Strategy& strategy, bool on_cpu);

  int64_t disk_bytes() const { return disk_request_bytes * 2 * kDiskDepth; }
  int64_t update_bytes() const { return kSlicesInFlight * slice_elements * kSliceBytesPerElement; }

  PerStream<int64_t> staged_elements;  // gradients on their way into a sum
  int64_t disk_request_bytes = 0;
  int64_t slice_elements = 0;
};

}  // namespace braid
