#pragma once

#include <cstdint>

namespace braid::disk {

// GPUDirect Storage: transfers directly between a file and an NVIDIA GPU's memory. Calls block until the data has
// moved, and are not ordered with any stream.
class GpuDirect {
 public:
  // Throws RunError if cuFile is not installed or refuses this file.
  explicit GpuDirect(int descriptor);
  GpuDirect(const GpuDirect&) = delete;
  ~GpuDirect();

  void read(int64_t offset, void* into, int64_t bytes) const;
  void write(int64_t offset, void* from, int64_t bytes) const;

 private:
  void transfer(const char* function, int64_t offset, void* memory, int64_t bytes) const;

  void* handle_ = nullptr;
};

}  // namespace braid::disk
