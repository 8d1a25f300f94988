#pragma once

#include <span>
#include <vector>

#include <ATen/core/Tensor.h>

#include "core/dtype.h"

namespace braid {
using Tensor = at::Tensor;
}

namespace braid::ops {

enum class Kernels { fastest, portable };

at::ScalarType scalar_type(DType type);
DType dtype_of(const Tensor& tensor);

// Where ops run, and the arena that they take every output and workspace from. An op allocates first and launches
// second, so under a dry context the same code counts its bytes and FLOPs, and touches no memory.
class Context {
 public:
  Context(c10::Device device, Kernels kernels, DType precision = DType::f32)
      : device_(device), kernels_(kernels), precision_(precision) {}

  // A dry context that makes the same choices as this one.
  Context dry_twin() const;

  c10::Device device() const { return device_; }
  DType precision() const { return precision_; }  // of activations and their gradients
  bool dry() const { return dry_; }
  bool fused_cpu() const { return device_.is_cpu() && kernels_ == Kernels::fastest; }

  Tensor empty(at::IntArrayRef shape, at::ScalarType type = at::kFloat);
  Tensor activations(at::IntArrayRef shape) { return empty(shape, scalar_type(precision_)); }
  Tensor zeros(at::IntArrayRef shape, at::ScalarType type = at::kFloat);
  Tensor upload(std::span<const int64_t> values);
  Tensor upload(std::span<const float> values);
  // Waits for the device. A dry context gives zeros.
  std::vector<float> download(const Tensor& values) const;

  // Takes this much from the device now, so that running out happens at the start and not hours in.
  void reserve(int64_t bytes) const;

  // Of this arena's tensors. What a portable form allocates inside ATen is not counted.
  int64_t live_bytes();
  int64_t peak_bytes() const { return peak_bytes_; }
  void restart_peak() { peak_bytes_ = live_bytes(); }

  void count_flops(int64_t flops) { flops_ += flops; }
  int64_t flops() const { return flops_; }

 private:
  // A weak reference leaves the device's own allocator, and its deleter, as they are.
  struct Allocation {
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;
    int64_t bytes;
  };

  Tensor upload(const void* values, int64_t count, at::ScalarType type);

  c10::Device device_;
  Kernels kernels_;
  DType precision_;
  bool dry_ = false;
  std::vector<Allocation> allocations_;
  int64_t peak_bytes_ = 0;
  int64_t flops_ = 0;
};

// Where an op puts a result that may be a sum, such as a weight's gradient. The first write overwrites, so nothing is
// ever cleared between steps. With no tensor, the result is not wanted.
struct Destination {
  Tensor tensor;
  bool accumulate = false;

  explicit operator bool() const { return tensor.defined(); }
};

}  // namespace braid::ops
