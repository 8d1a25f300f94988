#pragma once

#include <span>
#include <string>
#include <vector>

#include "backend/ops/kernel_set.h"
#include "base/error.h"

namespace braid::ops {

struct Verdict {
  std::string name;
  std::string fault;         // empty if it works
  bool has_crashed = false;  // it spoilt the GPU's context, so that nothing more can run in this process
};

// A kernel crashed in its check. That has been recorded, so a new process will run without the kernel.
class KernelCrashed : public RunError {
 public:
  using RunError::RunError;
};

// Runs each fused form on small shapes, and holds it up to the portable one on the CPU. Removes those that fail, and
// those that have crashed on this kind of card before. A crash ends the list.
std::vector<Verdict> check_kernels(KernelSet& kernel_set, c10::Device device, DType precision);

// The same for the portable forms on another device. Throws if one fails.
void check_portable_kernels(c10::Device device);

// What passes the first check, with a warning for what does not. Throws KernelCrashed after a crash.
KernelSet sound_kernels(KernelSet kernel_set, c10::Device device, DType precision);

// Removes the forms that have these names in a Verdict. `all_kernels` gives what the device has in each precision, and
// a name that is in none of them is an InputError.
void remove_kernels(KernelSet& kernel_set, std::span<const std::string> names,
                    const std::function<KernelSet(DType)>& all_kernels);

}  // namespace braid::ops
