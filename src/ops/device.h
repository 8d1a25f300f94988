#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include <c10/core/Device.h>

namespace braid::ops {

// Sets up the host's allocator and threads, before any large tensor is made. Returns the thread count in force.
int start_host(std::optional<int64_t> threads);

// "auto", or a name that LibTorch knows. A device that cannot hold a tensor here is an InputError.
c10::Device open_device(const std::string& name);

// Since the process started: its resident set on CPU, and reserved memory on an accelerator.
int64_t peak_memory_bytes(c10::Device device);

}  // namespace braid::ops
