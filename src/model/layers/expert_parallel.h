#pragma once

#include "model/layers/experts.h"

// Expert parallelism. An all-to-all sends a token once to each rank that has any of its experts, with its choices and
// routing weights, and that rank returns the weighted sum of its experts' outputs. Every rank joins every all-to-all,
// even with no tokens to send or receive. Otherwise these match Experts::forward and Experts::backward.
namespace braid::nn {

Tensor experts_over_ranks(const Pass& pass, const Experts& own, int64_t ranks, const RoutedTokens& tokens);
RoutedGradients experts_over_ranks_backward(const Pass& pass, const Experts& own, const Tensor& gradient);

}  // namespace braid::nn
