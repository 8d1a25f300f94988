#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "backend/device/context.h"

namespace braid::ops {

// Sets up the host's allocator and threads, before any large tensor is made. Returns the thread count in force.
int start_host(std::optional<int64_t> threads = std::nullopt);
int host_threads();

// Silences LibTorch's logging. Its failures still arrive as exceptions. TORCH_CPP_LOG_LEVEL overrides this.
void keep_libtorch_quiet();

// `name` is "auto" or a LibTorch device name. Throws InputError if the device cannot hold a tensor on this machine.
c10::Device open_device(const std::string& name);

// LibTorch's name for the requested device type, and how many such devices are visible. The count is 0 for the CPU.
struct Accelerators {
  std::string type;
  int count = 0;
};
Accelerators find_accelerators(const std::string& name);

// The user's device options.
struct DeviceRequest {
  std::string name = "auto";
  KernelChoice kernels = KernelChoice::fastest;
  std::optional<DType> precision;  // unset for the fastest
  bool deterministic = false;
  LossyGemm lossy_gemm = LossyGemm::none;
  std::vector<std::string> disabled_kernels;

  // Returns the name of the option that sets `lossy_gemm`, which is also its kernel's.
  std::string lossy_option() const { return lossy_gemm == LossyGemm::fp8 ? "fp8_gemm" : "int8_gemm"; }
};

// Returns the requested precision. The default is 16 bits where the fused kernels have hardware support for them, and
// fp32 elsewhere, where 16 bits would be less exact and no faster. Throws InputError if the device lacks the type.
DType choose_precision(const DeviceRequest& request);

// On an accelerator, each fused kernel is first checked against its portable implementation.
Context open_context(const DeviceRequest& request);

// Returns the compute capability (90 for sm_90), or 0 unless this is an NVIDIA GPU that the build has kernels for.
int nvidia_capability(c10::Device device);

int64_t total_memory_bytes(c10::Device accelerator);
int64_t free_memory_bytes(c10::Device accelerator);
// Device memory in use outside LibTorch's allocator: the driver's context, NCCL's buffers and other programs.
int64_t bytes_outside_allocator(c10::Device accelerator);

// The peak since the process started: the resident set on the CPU, and reserved memory on an accelerator.
int64_t peak_memory_bytes(c10::Device device);

}  // namespace braid::ops
