#pragma once

#include "backend/device/context.h"
#include "base/files.h"
#include "base/specs/strategy.h"

namespace braid::ops {

class OffloadDisk;

// A flat array in device memory, in host memory or on disk. Copies share the storage. Ranges count logical values, not
// stored entries: a block of quantised values is stored as one record of bytes, or as one absmax.
class OffloadBuffer {
 public:
  OffloadBuffer() = default;
  explicit OffloadBuffer(Tensor on_device, int64_t entries_per_block = kQuantBlock);

  explicit operator bool() const { return type_ != at::ScalarType::Undefined; }
  Tier tier() const { return tier_; }
  at::ScalarType type() const { return type_; }
  int64_t entries_for(int64_t values) const { return values * entries_per_block_ / kQuantBlock; }
  int64_t bytes_for(int64_t values) const {
    return entries_for(values) * static_cast<int64_t>(c10::elementSize(type_));
  }

  // Undefined for a buffer on disk.
  const Tensor& tensor() const { return memory_; }
  // Returns a view if the buffer is in memory, and a copy on the host if it is on disk.
  Tensor read(int64_t begin, int64_t end) const;
  // Returns a device tensor for the caller to fill and pass to write(). Whatever the caller leaves unfilled must
  // already be zero in the buffer.
  Tensor blank(int64_t begin, int64_t end) const;

  // Any thread may call these, with a contiguous tensor. For the host and disk tiers they wait for the copy. A write to
  // disk must start on a disk block boundary, and end on one unless no data follows it.
  void read(int64_t begin, const Tensor& into) const;
  void write(int64_t begin, const Tensor& from) const;

 private:
  friend class OffloadAllocator;

  Tier tier_ = Tier::device;
  c10::Device device_ = c10::kCPU;
  at::ScalarType type_ = at::ScalarType::Undefined;
  int64_t entries_per_block_ = kQuantBlock;
  Tensor memory_;
  std::shared_ptr<OffloadDisk> disk_;
  int64_t offset_ = 0;
};

// Allocates one rank's offload buffers.
class OffloadAllocator {
 public:
  // If `disk_buffer_bytes` is 0, there is no disk tier.
  OffloadAllocator(c10::Device device, const Path& folder, int64_t disk_buffer_bytes);

  // Returns a zero-filled buffer. Only device buffers count toward the context's memory.
  OffloadBuffer offload_buffer(Context& context, Tier tier, int64_t values, at::ScalarType type,
                               int64_t entries_per_block = kQuantBlock);
  // Returns a byte buffer for offloaded activations. Each `place` reuses its buffer, unless that is too small.
  const OffloadBuffer& activation_offload(Context& context, Tier tier, int place, int64_t bytes);

  // The bytes allocated so far on the host or disk tier.
  int64_t bytes_on(Tier tier) const { return allocated_bytes_[tier]; }

 private:
  c10::Device device_;
  std::shared_ptr<OffloadDisk> disk_;
  std::vector<std::pair<OffloadBuffer, int64_t>> activation_offload_;
  PerTier<int64_t> allocated_bytes_;
};

}  // namespace braid::ops
