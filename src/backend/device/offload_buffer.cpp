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
  const int64_t byte_offset = bytes_for(begin);
  if (disk_) return disk_->read(offset_ + byte_offset, bytes);
  bytes.copy_(memory_.view(at::kByte).narrow(0, byte_offset, bytes.numel()));
}

void OffloadBuffer::write(int64_t begin, const Tensor& from) const {
  const Tensor bytes = from.view(at::kByte);
  const int64_t byte_offset = bytes_for(begin);
  if (disk_) return disk_->write(offset_ + byte_offset, bytes);
  if (!from.is_alias_of(memory_)) memory_.view(at::kByte).narrow(0, byte_offset, bytes.numel()).copy_(bytes);
}

OffloadAllocator::OffloadAllocator(c10::Device device, const Path& folder, int64_t disk_buffer_bytes)
    : device_(device) {
  if (disk_buffer_bytes > 0) disk_ = std::make_shared<OffloadDisk>(device, folder, disk_buffer_bytes);
}

OffloadBuffer OffloadAllocator::offload_buffer(Context& context, Tier tier, int64_t values, at::ScalarType type,
                                               int64_t entries_per_block) {
  OffloadBuffer buffer;
  buffer.tier_ = tier;
  buffer.device_ = device_;
  buffer.type_ = type;
  buffer.entries_per_block_ = entries_per_block;
  if (tier == Tier::device) {
    buffer.memory_ = context.zeros({buffer.entries_for(values)}, type);
    return buffer;
  }
  const int64_t bytes = buffer.bytes_for(values);
  allocated_bytes_[tier] += bytes;
  if (tier == Tier::host) {
    buffer.memory_ = host_bytes(device_, bytes).view(type);
  } else {
    buffer.disk_ = disk_;
    buffer.offset_ = disk_->extend(bytes);
  }
  return buffer;
}

const OffloadBuffer& OffloadAllocator::activation_offload(Context& context, Tier tier, int place, int64_t bytes) {
  if (place >= std::ssize(activation_offload_)) activation_offload_.resize(place + 1);
  auto& [cached, size] = activation_offload_[place];
  if (!cached || size < bytes) {
    size = bytes;
    cached = offload_buffer(context, tier, bytes, at::kByte);
  }
  return cached;
}

}  // namespace braid::ops
