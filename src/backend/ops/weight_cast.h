#pragma once

#include "backend/device/context.h"

namespace braid::ops {

// Copies flat weights. From fp32 to 16 bits it rounds stochastically, which is unbiased. Rounding to nearest would not
// be: a model stored in bf16 starts exactly on bf16's values, and none of its updates would show until they added up to
// half the gap between two of them.
//
// The random bits depend on the value alone, so the result is the same on every layout, after a resume, and in the
// export. This allocates nothing from the context, so another stream may use a copy of it.
class WeightCast {
 public:
  explicit WeightCast(const Context& context) : fused_(context.kernel_set().stochastic_round) {}

  void operator()(const Tensor& from, const Tensor& to) const;

 private:
  kernels::StochasticRound* fused_;
};

}  // namespace braid::ops
