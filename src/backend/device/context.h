#pragma once

#include <array>
#include <set>
#include <vector>

#include <ATen/core/Tensor.h>

#include "backend/device/event.h"
#include "backend/ops/kernel_set.h"
#include "base/specs/op_cost.h"

namespace braid {
using Tensor = at::Tensor;
}

namespace braid::ops {

enum class KernelChoice { fastest, portable };

at::ScalarType scalar_type(DType type);
DType dtype_of(const Tensor& tensor);

// Host memory that the device can copy from, or to, while the host goes on.
Tensor staging_for(c10::Device device, at::IntArrayRef shape, at::ScalarType type);

// Values on their way to the host.
struct Download {
  Tensor source;
  Tensor on_host;  // undefined in a dry run
  Event arrived;

  // Waits for them. A dry run has zeros.
  std::vector<float> values() const;
};

// Where ops run, and the arena that they take every output and workspace from. An op allocates first and launches
// second, so under a dry context the same code counts its bytes and FLOPs, and touches no memory.
class Context {
 public:
  Context(c10::Device device, const KernelSet& kernel_set, DType precision)
      : device_(device), kernel_set_(kernel_set), precision_(precision) {}
  Context(c10::Device device, KernelChoice kernels, DType precision = DType::f32)
      : Context(device, kernels == KernelChoice::fastest ? fastest_kernels(device, precision) : KernelSet(),
                precision) {}

  // These make the same choices as this one, in an arena of their own.
  Context twin() const { return {device_, kernel_set_, precision_}; }
  Context dry_twin() const;

  c10::Device device() const { return device_; }
  DType precision() const { return precision_; }  // of activations and their gradients
  bool dry() const { return dry_; }
  const KernelSet& kernel_set() const { return kernel_set_; }

  Tensor empty(at::IntArrayRef shape, at::ScalarType type = at::kFloat);
  Tensor activations(at::IntArrayRef shape) { return empty(shape, scalar_type(precision_)); }
  Tensor zeros(at::IntArrayRef shape, at::ScalarType type = at::kFloat);
  // Counts a tensor that a library made.
  Tensor adopt(Tensor tensor);
  // Counts what a library is about to take, and give back before it returns.
  void count_workspace(int64_t bytes) { peak_bytes_ = std::max(peak_bytes_, live_bytes() + bytes); }

  // Neither waits for the device.
  template <typename T>
  Tensor upload(const std::vector<T>& values) {
    return upload(values.data(), std::ssize(values), c10::CppTypeToScalarType<T>::value);
  }
  Download start_download(const Tensor& values) const;

  std::vector<float> download(const Tensor& values) const { return start_download(values).values(); }

  // Takes this much from the device now, so that running out happens at the start and not hours in.
  void reserve(int64_t bytes) const;

  // Of this arena's tensors. What a portable form allocates inside ATen is not counted.
  int64_t live_bytes();
  int64_t peak_bytes() const { return peak_bytes_; }
  void restart_peak() { peak_bytes_ = live_bytes(); }

  // Ops add to it. Each tensor of the arena is taken to be written once and read once.
  OpCost& op_cost() { return op_cost_; }
  // Those that a dry run has met, for each of which oneDNN may generate code.
  std::set<std::array<int64_t, 6>>& gemm_shapes() { return gemm_shapes_; }

 private:
  // A weak reference leaves the device's own allocator, and its deleter, as they are.
  struct Allocation {
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;
    int64_t bytes;
  };

  Tensor upload(const void* values, int64_t count, at::ScalarType type);

  c10::Device device_;
  KernelSet kernel_set_;
  DType precision_;
  bool dry_ = false;
  std::vector<Allocation> allocations_;
  int64_t peak_bytes_ = 0;
  OpCost op_cost_;
  std::set<std::array<int64_t, 6>> gemm_shapes_;
};

// Where an op puts a result that may be a sum, such as a weight's gradient. The first write overwrites, so nothing is
// ever cleared between steps. With no tensor, the result is not wanted.
struct Destination {
  Tensor tensor;
  bool accumulate = false;

  explicit operator bool() const { return tensor.defined(); }
};

}  // namespace braid::ops
