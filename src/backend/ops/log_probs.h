#pragma once

#include "backend/device/context.h"

// Logits may be a part of the vocabulary, whose first token is `first`. A target in another part is then none.
namespace braid::ops {

struct LogProbs {
  Tensor of_targets;
  Tensor log_sum_exps;  // each row's log-sum-exp
};

LogProbs log_probs(Context& context, const Tensor& logits, const Tensor& targets, int64_t first = 0);

// Over the whole vocabulary, from those within each of its parts of `width` tokens: [parts, rows].
LogProbs join_parts(Context& context, const LogProbs& parts, const Tensor& targets, int64_t width);

// Replaces the logits with the gradient of the sum of coefficient x log-prob.
void log_probs_backward(Context& context, const Tensor& logits, const Tensor& targets, const Tensor& log_sum_exps,
                        const Tensor& coefficients, int64_t first = 0);

// Cut cross-entropy's filter: clears that gradient in each run of 128 columns where softmax is within 2^-12 of onehot
// in every row. Returns the other columns, and waits for the device to count them.
Tensor filter_gradient(Context& context, const Tensor& gradient, const Tensor& coefficients);

}  // namespace braid::ops
