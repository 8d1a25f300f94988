#pragma once

#include "model/layers/layer.h"

// Ulysses sequence parallelism. Each rank has some tokens of every head, and attention needs all tokens of some heads,
// so an all-to-all runs before it and after it. These take and return this rank's tokens, and otherwise match attend
// and attend_backward.
namespace braid::nn {

Tensor attend_over_ranks(const Pass& pass, const ops::Qkv& qkv, const AttentionScores& scores);
void attend_over_ranks_backward(const Pass& pass, const AttentionScores& scores, const Tensor& out_gradient,
                                const ops::Qkv& gradients);

}  // namespace braid::nn
