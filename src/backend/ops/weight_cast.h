#pragma once

#include "backend/device/context.h"

namespace braid::ops {

// Copies flat weights. From fp32 to 16 bits, each is rounded up or down by chance, so that it is right on average.
// Rounding to the nearest would not be: a model stored in bf16 starts exactly on bf16's values, and none of its updates
// would show until they added up to half a step between two.
//
// The chance is a function of the value alone, so it is the same on every layout, after a resume, and in the export.
// This takes nothing from the arena, so a lane may use a copy of it.
class WeightCast {
 public:
  explicit WeightCast(const Context& context) : fused_(context.kernel_set().stochastic_round) {}

  void operator()(const Tensor& from, const Tensor& to) const;

 private:
  kernels::StochasticRound* fused_;
};

}  // namespace braid::ops
