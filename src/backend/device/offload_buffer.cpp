#include "backend/device/offload_buffer.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include "backend/device/offload_disk.h"

namespace braid::ops {

OffloadBuffer::OffloadBuffer(Tensor on_device, int64_t entries_per_block)
    : device_(on_device.device()),
      type_(on_device.scalar_type()),
      entries_per_block_(entries_per_block),
      memory_(std::move(on_device)) {}

Tensor OffloadBuffer::read(int64_t begin, int64_t end) const {
  if (!disk_) return memory_.slice(0, entries_for(begin), entries_for(end));
  Tensor values = at::empty({entries_for(end - begin)}, type_);
  read(begin, values);
  return values;
}

Tensor OffloadBuffer::blank(int64_t begin, int64_t end) const {
  if (tier_ == Tier::device) return read(begin, end);
  return at::zeros({entries_for(end - begin)}, at::TensorOptions(type_).device(device_));
}

void OffloadBuffer::read(int64_t begin, const Tensor& into) const {
  const Tensor bytes = into.view(at::kByte);
  const int64_t skipped = bytes_for(begin);
  if (disk_) return disk_->read(offset_ + skipped, bytes);
  bytes.copy_(memory_.view(at::kByte).narrow(0, skipped, bytes.numel()));
}

void OffloadBuffer::write(int64_t begin, const Tensor& from) const {
  const Tensor bytes = from.view(at::kByte);
  const int64_t skipped = bytes_for(begin);
  if (disk_) return disk_->write(offset_ + skipped, bytes);
  if (!from.is_alias_of(memory_)) memory_.view(at::kByte).narrow(0, skipped, bytes.numel()).copy_(bytes);
}

OffloadAllocator::OffloadAllocator(c10::Device device, const Path& folder, int64_t disk_buffer_bytes)
    : device_(device) {
  if (disk_buffer_bytes > 0) disk_ = std::make_shared<OffloadDisk>(device, folder, disk_buffer_bytes);
}

OffloadBuffer OffloadAllocator::offload_buffer(Context& context, Tier tier, int64_t values, at::ScalarType type,
                                               int64_t entries_per_block) {
  OffloadBuffer made;
  made.tier_ = tier;
  made.device_ = device_;
  made.type_ = type;
  made.entries_per_block_ = entries_per_block;
  if (tier == Tier::device) {
    made.memory_ = context.zeros({made.entries_for(values)}, type);
    return made;
  }
  const int64_t bytes = made.bytes_for(values);
  taken_[tier] += bytes;
  if (tier == Tier::host) {
    made.memory_ = host_bytes(device_, bytes).view(type);
  } else {
    made.disk_ = disk_;
    made.offset_ = disk_->extend(bytes);
  }
  return made;
}

const OffloadBuffer& OffloadAllocator::activation_offload(Context& context, Tier tier, int place, int64_t bytes) {
  if (place >= std::ssize(activation_offload_)) activation_offload_.resize(place + 1);
  auto& [held, size] = activation_offload_[place];
  if (!held || size < bytes) held = offload_buffer(context, tier, size = bytes, at::kByte);
  return held;
}

}  // namespace braid::ops
