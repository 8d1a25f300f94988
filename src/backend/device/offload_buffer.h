#pragma once

#include "backend/device/context.h"
#include "base/files.h"
#include "base/specs/strategy.h"

namespace braid::ops {

class OffloadDisk;

// A flat array on any tier. Copies share it. Ranges count the values that it stands for, which need not be its entries:
// a block of quantised values is one record of bytes, or one peak.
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

  // Not on disk.
  const Tensor& tensor() const { return memory_; }
  // A view of memory, or else a copy on the host.
  Tensor read(int64_t begin, int64_t end) const;
  // A tensor on the device, for the caller to fill and then write. What it leaves unfilled must be zero already.
  Tensor blank(int64_t begin, int64_t end) const;

  // Any thread may call these, with a dense tensor, and away from the device they wait for the copy. A write to disk
  // starts on a block of it, and ends on one or where nothing follows.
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

// Where one rank's shelves come from.
class OffloadAllocator {
 public:
  // With no buffers there is no disk.
  OffloadAllocator(c10::Device device, const Path& folder, int64_t disk_buffer_bytes);

  // Of zeros. Only those on the device are the context's.
  OffloadBuffer offload_buffer(Context& context, Tier tier, int64_t values, at::ScalarType type,
                               int64_t entries_per_block = kQuantBlock);
  // Bytes for an offloaded stash. The same place is the same shelf, unless that is too small.
  const OffloadBuffer& activation_offload(Context& context, Tier tier, int place, int64_t bytes);

  // Taken so far, off the device.
  int64_t bytes_on(Tier tier) const { return taken_[tier]; }

 private:
  c10::Device device_;
  std::shared_ptr<OffloadDisk> disk_;
  std::vector<std::pair<OffloadBuffer, int64_t>> activation_offload_;
  PerTier<int64_t> taken_;
};

}  // namespace braid::ops
