#include "ops/context.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/zeros.h>

namespace braid::ops {

at::ScalarType scalar_type(DType type) {
  if (type == DType::f32) return at::kFloat;
  return type == DType::bf16 ? at::kBFloat16 : at::kHalf;
}

DType dtype_of(const Tensor& tensor) {
  if (tensor.scalar_type() == at::kFloat) return DType::f32;
  return tensor.scalar_type() == at::kBFloat16 ? DType::bf16 : DType::f16;
}

Context Context::dry_twin() const {
  Context twin(device_, kernels_, precision_);
  twin.dry_ = true;
  return twin;
}

Tensor Context::empty(at::IntArrayRef shape, at::ScalarType type) {
  Tensor tensor = at::empty(shape, at::TensorOptions(type).device(dry_ ? c10::kMeta : device_));
  allocations_.push_back({tensor.storage().getWeakStorageImpl(), static_cast<int64_t>(tensor.nbytes())});
  peak_bytes_ = std::max(peak_bytes_, live_bytes());
  return tensor;
}

Tensor Context::zeros(at::IntArrayRef shape, at::ScalarType type) {
  Tensor tensor = empty(shape, type);
  return dry_ ? tensor : tensor.zero_();
}

Tensor Context::upload(std::span<const int64_t> values) {
  return upload(values.data(), std::ssize(values), at::kLong);
}

Tensor Context::upload(std::span<const float> values) {
  return upload(values.data(), std::ssize(values), at::kFloat);
}

Tensor Context::upload(const void* values, int64_t count, at::ScalarType type) {
  Tensor tensor = empty({count}, type);
  return dry_ || count == 0 ? tensor : tensor.copy_(at::from_blob(const_cast<void*>(values), {count}, type));
}

std::vector<float> Context::download(const Tensor& values) const {
  std::vector<float> host(values.numel());
  if (!dry_ && !host.empty()) at::from_blob(host.data(), values.sizes(), at::kFloat).copy_(values);
  return host;
}

void Context::reserve(int64_t bytes) const {
  // Written, because the system gives a page only when it is. The device's allocator keeps it when this returns.
  at::zeros({bytes}, at::TensorOptions(at::kByte).device(device_));
}

int64_t Context::live_bytes() {
  std::erase_if(allocations_, [](const Allocation& allocation) { return allocation.storage.expired(); });
  int64_t total = 0;
  for (const Allocation& allocation : allocations_) total += allocation.bytes;
  return total;
}

}  // namespace braid::ops
