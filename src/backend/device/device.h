#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "backend/device/context.h"

namespace braid::ops {

// Sets up the host's allocator and threads, before any large tensor is made. Returns the thread count in force.
int start_host(std::optional<int64_t> threads);

// Drops what LibTorch would log. Its failures still arrive as exceptions. TORCH_CPP_LOG_LEVEL overrides this.
void keep_libtorch_quiet();

// "auto", or a name that LibTorch knows. A device that cannot hold a tensor here is an InputError.
c10::Device open_device(const std::string& name);

// How many devices of the kind that the name asks for can be seen, and what LibTorch calls that kind. None for the CPU.
struct Accelerators {
  std::string type;
  int count = 0;
};
Accelerators find_accelerators(const std::string& name);

// What the user asks of a device.
struct DeviceRequest {
  std::string name;
  KernelChoice kernels = KernelChoice::fastest;
  std::optional<DType> precision;  // unset for the fastest
  bool deterministic = false;
  bool fp8_gemm = false;
  std::vector<std::string> disabled_kernels;
};

// Unless one is asked for, 16 bits where the fused kernels get them from the hardware. Anywhere else they would be less
// exact and no faster. A type that the device lacks is an InputError.
DType choose_precision(const DeviceRequest& request);

// On an accelerator, each fused kernel is first checked against its portable form.
Context open_context(const DeviceRequest& request);

// 90 for sm_90, and 0 unless it is an NVIDIA GPU that this build has kernels for.
int nvidia_capability(c10::Device device);

int64_t total_memory_bytes(c10::Device accelerator);
int64_t free_memory_bytes(c10::Device accelerator);
// What is in use that LibTorch's allocator did not take: the driver's context, NCCL's buffers and other programs.
int64_t bytes_outside_allocator(c10::Device accelerator);

// Since the process started: its resident set on CPU, and reserved memory on an accelerator.
int64_t peak_memory_bytes(c10::Device device);

}  // namespace braid::ops
