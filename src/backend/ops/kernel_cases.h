#pragma once

#include <span>
#include <vector>

#include "backend/device/context.h"

// A small test case for each fused kernel, which the start-up check runs.
namespace braid::ops {

using Outputs = std::vector<Tensor>;

// Generates a case's inputs, which are the same on every device.
class CaseInputs {
 public:
  explicit CaseInputs(Context& where) : context(where) {}

  Tensor random(DType type, at::IntArrayRef shape);
  Tensor operator()(at::IntArrayRef shape) { return random(context.precision(), shape); }
  Tensor indices(int64_t count, int64_t below) const;

  Context& context;

 private:
  uint64_t drawn_ = 0;
};

// Members of KernelSet that are checked and disabled together, under the name that users know them by.
struct KernelCase {
  const char* name;
  Outputs (*compute)(CaseInputs&);
  bool (*move)(KernelSet& from, KernelSet& to);  // moves those members; false if `from` has none
  double tolerance;                              // added to the precision's own tolerance
};

std::span<const KernelCase> kernel_cases();

}  // namespace braid::ops
