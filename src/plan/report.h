#pragma once

#include "plan/estimator.h"

namespace braid::plan {

// Describes the parallel config, as in "4 ranks (2 pipeline x 2 data x 1 sequence) under ZeRO-1". Empty for one rank.
std::string describe_ranks(const Strategy& strategy);

// Returns a line on the memory savings, if there are any, and a line on the expected memory and step time.
std::string summarise(const Problem& problem, const Estimate& estimate);

// Returns the text that `braid plan` prints.
std::string plan_page(const Problem& problem, const Estimate& estimate);
// Returns the estimate's metrics as JSON. The options are not included.
Json plan_metrics(const Problem& problem, const Estimate& estimate);

}  // namespace braid::plan
