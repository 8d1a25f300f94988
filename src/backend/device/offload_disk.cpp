#include "backend/device/offload_disk.h"

#include <ATen/ops/from_blob.h>
#include <ATen/ops/full.h>
#include <sys/mman.h>

#include "backend/device/cuda/cuda.h"
#include "base/log.h"
#include "base/specs/buffers.h"

namespace braid::ops {
namespace {

Tensor tensor_over(std::span<char> chunk) {
  return at::from_blob(chunk.data(), {std::ssize(chunk)}, at::kByte);
}

}  // namespace

Tensor host_bytes(c10::Device device, int64_t count) {
  const int64_t mapped = std::max<int64_t>(count, 1);
  void* memory = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw RunError("out of memory: the system refused {} more", log::bytes(count));
  madvise(memory, mapped, MADV_HUGEPAGE);
  const bool pinned = device.is_cuda();
  if constexpr (cuda::kBuilt) {
    if (pinned) cuda::pin(memory, mapped);
  }
  const auto unmap = [=](void* begin) {
    if constexpr (cuda::kBuilt) {
      if (pinned) cuda::unpin(begin);
    }
    munmap(begin, mapped);
  };
  return at::from_blob(memory, {count}, unmap, at::kByte).zero_();
}

OffloadDisk::OffloadDisk(c10::Device device, const Path& folder, int64_t buffer_bytes)
    : buffers_(host_bytes(device, buffer_bytes)),
      file_(folder, {static_cast<char*>(buffers_.data_ptr()), buffers_.nbytes()}) {
  for (const std::string& shortcoming : file_.fallback_warnings()) log::warn("offload_dir {}: {}", folder, shortcoming);
  if (device.is_cuda()) try_gpu_direct(device);
}

void OffloadDisk::try_gpu_direct(c10::Device device) {
  try {
    // Without this driver, cuFile falls back to bounce buffers, which the memory plan does not count.
    if (!std::filesystem::exists("/proc/driver/nvidia-fs")) throw RunError("the nvidia-fs driver is not loaded");
    direct_.emplace(file_.descriptor());
    const Tensor sent = at::full({kDiskBlock}, 7, at::TensorOptions(at::kByte).device(device));
    const Tensor returned = sent.new_zeros(sent.sizes());
    const int64_t offset = extend(kDiskBlock);
    write(offset, sent);
    read(offset, returned);
    if (!returned.equal(sent)) throw RunError("a block came back changed");
  } catch (const RunError& error) {
    direct_.reset();
    log::note("Offloading to disk goes through the host, with no GPUDirect Storage: {}.", error.what());
  }
}

// cuFile ignores streams, so before returning true this synchronises the thread's current stream.
bool OffloadDisk::prepare_direct_transfer(const Tensor& bytes) const {
  if (!direct_ || bytes.is_cpu()) return false;
  Event(bytes.device()).wait_on_host();
  return true;
}

void OffloadDisk::read(int64_t offset, const Tensor& into) {
  if (prepare_direct_transfer(into)) return direct_->read(offset, into.data_ptr(), into.numel());
  file_.read(offset, into.numel(), [&](std::span<char> chunk, int64_t chunk_offset) {
    into.narrow(0, chunk_offset, std::ssize(chunk)).copy_(tensor_over(chunk));
  });
}

void OffloadDisk::write(int64_t offset, const Tensor& from) {
  if (prepare_direct_transfer(from)) return direct_->write(offset, from.data_ptr(), from.numel());
  file_.write(offset, from.numel(), [&](std::span<char> chunk, int64_t chunk_offset) {
    tensor_over(chunk).copy_(from.narrow(0, chunk_offset, std::ssize(chunk)));
  });
}

}  // namespace braid::ops
