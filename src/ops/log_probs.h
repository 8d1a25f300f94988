#pragma once

#include "ops/context.h"

namespace braid::ops {

struct LogProbs {
  Tensor of_targets;
  Tensor log_sums;  // each row's log-sum-exp
};

LogProbs log_probs(Context& context, const Tensor& logits, const Tensor& targets);

// Replaces the logits with the gradient of the sum of coefficient x log-prob.
void log_probs_backward(Context& context, const Tensor& logits, const Tensor& targets, const Tensor& log_sums,
                        const Tensor& coefficients);

}  // namespace braid::ops
