#pragma once

#include "backend/device/context.h"

// The logits may cover a vocabulary slice that starts at token `first`. A target outside it gets a log-prob of 0.
namespace braid::ops {

struct LogProbs {
  Tensor of_targets;
  Tensor log_sum_exps;  // each row's log-sum-exp
};

LogProbs log_probs(Context& context, const Tensor& logits, const Tensor& targets, int64_t first = 0);

// Combines the [parts, rows] results of vocabulary slices, each `width` tokens wide, into those of the whole.
LogProbs join_parts(Context& context, const LogProbs& parts, const Tensor& targets, int64_t width);

// Replaces each logit with cap * tanh(logit / cap).
void softcap_logits(Context& context, const Tensor& logits, double cap);

// Replaces the logits with their gradient, given the gradient of each row's log-prob. With `softcap`, the logits come
// from softcap_logits, and the gradient is that of its input.
void log_probs_backward(Context& context, const Tensor& logits, const Tensor& targets, const Tensor& log_sum_exps,
                        const Tensor& log_prob_gradients, int64_t first = 0, double softcap = 0);

// Cut Cross-Entropy's gradient filter: zeroes the logits' gradient in each tile of 128 columns where softmax is within
// 2^-12 of onehot in every row. Returns the indices of the other columns, and waits for the device to count them.
Tensor filter_gradient(Context& context, const Tensor& gradient, const Tensor& log_prob_gradients);

}  // namespace braid::ops
