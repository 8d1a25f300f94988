#pragma once

#include "model/layers/experts.h"

// Expert parallelism. A token goes once to each rank that has any of its experts, with its choices and gains, and what
// comes back is their sum there. Every rank makes every exchange, however few tokens it sends or gets. These are
// otherwise Experts::forward and backward.
namespace braid::nn {

Tensor experts_over_ranks(const Pass& pass, const Experts& own, int64_t ranks, const RoutedTokens& tokens);
RoutedGradients experts_over_ranks_backward(const Pass& pass, const Experts& own, const Tensor& gradient);

}  // namespace braid::nn
