#pragma once

#include <cstdint>

namespace braid::disk {

// GPUDirect Storage: a file's bytes straight to and from an NVIDIA GPU's memory. Calls return when the data has moved,
// and know nothing of streams.
class GpuDirect {
 public:
  // A RunError that says why, if cuFile is not installed or refuses this file.
  explicit GpuDirect(int descriptor);
  GpuDirect(const GpuDirect&) = delete;
  ~GpuDirect();

  void read(int64_t offset, void* into, int64_t bytes) const;
  void write(int64_t offset, void* from, int64_t bytes) const;

 private:
  void move(const char* function, int64_t offset, void* memory, int64_t bytes) const;

  void* handle_ = nullptr;
};

}  // namespace braid::disk
