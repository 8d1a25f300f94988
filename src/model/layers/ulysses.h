#pragma once

#include "model/layers/layer.h"

// Attention under Ulysses sequence parallelism. These take and return this rank's tokens, and otherwise match attend
// and attend_backward.
namespace braid::nn {

Tensor attend_over_ranks(const Pass& pass, const ops::Qkv& qkv, const AttentionScores& scores);
void attend_over_ranks_backward(const Pass& pass, const AttentionScores& scores, const Tensor& out_gradient,
                                const ops::Qkv& gradients);

}  // namespace braid::nn
