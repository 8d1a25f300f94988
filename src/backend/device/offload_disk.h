#pragma once

#include "backend/device/context.h"
#include "backend/disk/gpu_direct.h"
#include "backend/disk/scratch_file.h"

namespace braid::ops {

// Returns zero-filled, resident, page-aligned host memory from outside HostPool. It is pinned for an NVIDIA GPU. ATen's
// pinned allocator is not used, because it rounds sizes up to a power of two.
Tensor host_bytes(c10::Device device, int64_t count);

// A scratch file that reads and writes flat byte tensors, which may be on the host or the device.
class OffloadDisk {
 public:
  OffloadDisk(c10::Device device, const Path& folder, int64_t buffer_bytes);

  int64_t extend(int64_t bytes) { return file_.extend(bytes); }
  void read(int64_t offset, const Tensor& into);
  void write(int64_t offset, const Tensor& from);

  bool reaches_gpu_directly() const { return direct_.has_value(); }

 private:
  void try_gpu_direct(c10::Device device);
  bool prepare_direct_transfer(const Tensor& bytes) const;

  Tensor buffers_;
  disk::ScratchFile file_;
  std::optional<disk::GpuDirect> direct_;
};

}  // namespace braid::ops
