#pragma once

#include <span>
#include <string>
#include <vector>

#include "backend/ops/kernel_set.h"
#include "base/error.h"

namespace braid::ops {

// The result of one fused kernel's start-up check.
struct KernelCheck {
  std::string name;
  std::string fault;         // empty if the kernel works
  bool has_crashed = false;  // it corrupted the GPU's context, so that nothing more can run in this process
};

// A kernel crashed in its check. That has been recorded, so a new process will run without the kernel.
class KernelCrashed : public RunError {
 public:
  using RunError::RunError;
};

// Runs each fused kernel on small shapes, and compares it with the portable implementation on the CPU. Removes those
// that fail, and those that have crashed on this kind of GPU before. Stops at the first crash.
std::vector<KernelCheck> check_kernels(KernelSet& kernel_set, c10::Device device, DType precision);

// Compares the portable implementations on `device` with those on the CPU. Throws if one fails.
void check_portable_kernels(c10::Device device);

// Returns the kernels that pass check_kernels, and warns about the others. Throws KernelCrashed after a crash.
KernelSet verified_kernels(KernelSet kernel_set, c10::Device device, DType precision);

// Removes the kernels with these names, as in KernelCase. `all_kernels` gives the device's kernels for each precision.
// Throws InputError for a name that is in none of them.
void remove_kernels(KernelSet& kernel_set, std::span<const std::string> names,
                    const std::function<KernelSet(DType)>& all_kernels);

}  // namespace braid::ops
