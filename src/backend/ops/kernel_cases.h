#pragma once

#include <span>
#include <vector>

#include "backend/device/context.h"

// A small piece of work for each fused kernel, which the start-up check runs.
namespace braid::ops {

using Outputs = std::vector<Tensor>;

// The same inputs on every device.
class CaseInputs {
 public:
  explicit CaseInputs(Context& where) : context(where) {}

  Tensor in(DType type, at::IntArrayRef shape);
  Tensor operator()(at::IntArrayRef shape) { return in(context.precision(), shape); }
  Tensor indices(int64_t count, int64_t below) const;

  Context& context;

 private:
  uint64_t drawn_ = 0;
};

// Some members of KernelSet that stand or fall together, under the name that users know them by.
struct KernelCase {
  const char* name;
  Outputs (*compute)(CaseInputs&);
  bool (*move)(KernelSet& from, KernelSet& to);  // false if `from` has none
  double tolerance;                              // beyond the precision's own
};

std::span<const KernelCase> kernel_cases();

}  // namespace braid::ops
