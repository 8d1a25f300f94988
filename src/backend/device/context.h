#pragma once

#include <array>
#include <set>
#include <span>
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

// Returns uninitialised host memory for asynchronous copies to or from the device. It is pinned for an accelerator.
Tensor staging_for(c10::Device device, at::IntArrayRef shape, at::ScalarType type);

// An asynchronous device-to-host copy.
struct Download {
  Tensor source;
  Tensor on_host;  // undefined in a dry run
  Event arrived;

  // Waits for the copy. Returns zeros in a dry run.
  std::vector<float> values() const;
};

// The device and kernels that ops run with, and the arena (a tracking allocator) for their outputs and workspaces. An
// op allocates first and launches second, so a dry run of the same code counts bytes and FLOPs, and touches no memory.
class Context {
 public:
  Context(c10::Device device, const KernelSet& kernel_set, DType precision)
      : device_(device), kernel_set_(kernel_set), precision_(precision) {}
  Context(c10::Device device, KernelChoice kernels, DType precision = DType::f32)
      : Context(device, kernels == KernelChoice::fastest ? fastest_kernels(device, precision) : KernelSet(),
                precision) {}

  // These return a context with the same device, kernels and precision, and its own memory accounting.
  Context twin() const { return {device_, kernel_set_, precision_}; }
  Context fork_dry() const;

  c10::Device device() const { return device_; }
  DType precision() const { return precision_; }  // of activations and their gradients
  bool dry() const { return dry_; }
  const KernelSet& kernel_set() const { return kernel_set_; }

  Tensor empty(at::IntArrayRef shape, at::ScalarType type = at::kFloat);
  Tensor activations(at::IntArrayRef shape) { return empty(shape, scalar_type(precision_)); }
  Tensor zeros(at::IntArrayRef shape, at::ScalarType type = at::kFloat);
  // Counts a tensor that a library allocated toward the context's memory.
  Tensor adopt(Tensor tensor);
  // Counts toward the peak the temporary memory that a library call is about to allocate and free.
  void count_workspace(int64_t bytes) { peak_bytes_ = std::max(peak_bytes_, live_bytes() + bytes); }

  // Returns zeros on the device, with which a kernel's thread blocks count each other. It must leave them as zeros.
  uint32_t* counters(int64_t count);

  // Neither upload() nor start_download() waits for the device.
  template <typename T>
  Tensor upload(const std::vector<T>& values) {
    return upload(values.data(), std::ssize(values), c10::CppTypeToScalarType<T>::value);
  }
  // Uploads structs that a kernel reads.
  template <typename T>
  Tensor upload_bytes(std::span<const T> structs) {
    return upload(structs.data(), static_cast<int64_t>(structs.size_bytes()), at::kByte);
  }
  Download start_download(const Tensor& values) const;

  std::vector<float> download(const Tensor& values) const { return start_download(values).values(); }

  // Allocates this much device memory now, so that an out-of-memory error comes at the start and not hours in.
  void reserve(int64_t bytes) const;

  // The bytes of this context's live tensors. Temporaries that ATen allocates for a portable op are not included.
  int64_t live_bytes();
  int64_t peak_bytes() const { return peak_bytes_; }
  void restart_peak() { peak_bytes_ = live_bytes(); }

  // Ops add their cost here. Each tensor of the arena is assumed to be written once and read once.
  OpCost& op_cost() { return op_cost_; }
  // The GEMM shapes that a dry run has seen. oneDNN may generate code for each.
  std::set<std::array<int64_t, 6>>& gemm_shapes() { return gemm_shapes_; }

 private:
  // Holds a weak reference, so that the device's own allocator and deleter stay in use.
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
  Tensor counters_;
  int64_t peak_bytes_ = 0;
  OpCost op_cost_;
  std::set<std::array<int64_t, 6>> gemm_shapes_;
};

// Where an op writes a result that may be accumulated, such as a weight's gradient. The first write overwrites, so
// nothing is zeroed between steps. An undefined tensor means that the result is not needed.
struct Destination {
  Tensor tensor;
  bool accumulate = false;

  explicit operator bool() const { return tensor.defined(); }
};

}  // namespace braid::ops
