#pragma once

#include "plan/estimator.h"

namespace braid::plan {

// As in "4 ranks (2 pipeline x 2 data x 1 sequence) under ZeRO-1". Empty for one rank.
std::string describe_ranks(const Strategy& strategy);

// A line each for how memory is saved, if it is, and for the memory and time that are expected.
std::string summarise(const Problem& problem, const Estimate& estimate);

// What `braid plan` prints.
std::string plan_page(const Problem& problem, const Estimate& estimate);
// Without the options.
Json plan_metrics(const Problem& problem, const Estimate& estimate);

}  // namespace braid::plan
