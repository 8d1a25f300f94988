#pragma once

#include <string>
#include <vector>

#include "ops/forms.h"

namespace braid::ops {

struct Verdict {
  std::string name;
  std::string fault;  // empty if it works
};

// Runs each fused form on small shapes, and holds it up to the portable one on the CPU. Removes those that fail.
std::vector<Verdict> check_forms(Forms& forms, c10::Device device, DType precision);

// The same for the portable forms on another device. Throws if one fails.
void check_portable_forms(c10::Device device);

// What passes the first check, with a warning for what does not.
Forms sound_forms(Forms forms, c10::Device device, DType precision);

}  // namespace braid::ops
