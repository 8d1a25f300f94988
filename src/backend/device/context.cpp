#include "backend/device/context.h"

#include <cstring>

#include <ATen/DeviceAccelerator.h>
#include <ATen/ops/empty.h>

#include "base/error.h"
#include "base/log.h"

namespace braid::ops {
namespace {

Tensor allocate(at::IntArrayRef shape, at::ScalarType type, c10::Device device) {
  try {
    return at::empty(shape, at::TensorOptions(type).device(device));
  } catch (const c10::OutOfMemoryError&) {
    const auto [free, total] = at::accelerator::getMemoryInfo(device.index());
    throw RunError(
        "out of memory on {}: {} more is needed, and {} of its {} is free. If another program shares it, set "
        "memory_limit to what is left",
        device.str(), log::bytes(c10::multiply_integers(shape) * c10::elementSize(type)), log::bytes(free),
        log::bytes(total));
  }
}

}  // namespace

at::ScalarType scalar_type(DType type) {
  if (type == DType::f32) return at::kFloat;
  return type == DType::bf16 ? at::kBFloat16 : at::kHalf;
}

DType dtype_of(const Tensor& tensor) {
  if (tensor.scalar_type() == at::kFloat) return DType::f32;
  return tensor.scalar_type() == at::kBFloat16 ? DType::bf16 : DType::f16;
}

Tensor staging_for(c10::Device device, at::IntArrayRef shape, at::ScalarType type) {
  return at::empty(shape, at::TensorOptions(type).pinned_memory(at::accelerator::isAccelerator(device.type())));
}

std::vector<float> Download::values() const {
  if (!on_host.defined()) return std::vector<float>(source.numel());
  arrived.wait_on_host();
  const Tensor as_fp32 = on_host.to(at::kFloat).contiguous();
  return {as_fp32.const_data_ptr<float>(), as_fp32.const_data_ptr<float>() + as_fp32.numel()};
}

Context Context::fork_dry() const {
  Context dry = twin();
  dry.dry_ = true;
  return dry;
}

Tensor Context::empty(at::IntArrayRef shape, at::ScalarType type) {
  return adopt(allocate(shape, type, dry_ ? c10::kMeta : device_));
}

Tensor Context::adopt(Tensor tensor) {
  allocations_.push_back({tensor.storage().getWeakStorageImpl(), static_cast<int64_t>(tensor.nbytes())});
  count_workspace(0);
  op_cost_.traffic_bytes += 2 * allocations_.back().bytes;
  ++op_cost_.tensors;
  return tensor;
}

Tensor Context::zeros(at::IntArrayRef shape, at::ScalarType type) {
  Tensor tensor = empty(shape, type);
  return dry_ ? tensor : tensor.zero_();
}

uint32_t* Context::counters(int64_t count) {
  if (!counters_.defined() || counters_.numel() < count) counters_ = allocate({count}, at::kInt, device_).zero_();
  return static_cast<uint32_t*>(counters_.data_ptr());
}

Tensor Context::upload(const void* values, int64_t count, at::ScalarType type) {
  Tensor tensor = empty({count}, type);
  if (dry_ || count == 0) return tensor;
  const Tensor staged = device_.is_cpu() ? tensor : staging_for(device_, {count}, type);
  std::memcpy(staged.data_ptr(), values, staged.nbytes());
  return tensor.copy_(staged, true);
}

Download Context::start_download(const Tensor& values) const {
  if (dry_) return {values};
  if (device_.is_cpu()) return {values, values};
  return {values, staging_for(device_, values.sizes(), values.scalar_type()).copy_(values, true), Event(device_)};
}

void Context::reserve(int64_t bytes) const {
  // The OS commits a page only when it is written. The device's allocator caches the block when this returns.
  allocate({bytes}, at::kByte, device_).zero_();
}

int64_t Context::live_bytes() {
  std::erase_if(allocations_, [](const Allocation& allocation) { return allocation.storage.expired(); });
  int64_t total = 0;
  for (const Allocation& allocation : allocations_) total += allocation.bytes;
  return total;
}

}  // namespace braid::ops
