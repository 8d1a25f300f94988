#pragma once

#include "plan/estimator.h"

namespace braid::plan {

// Returns the fastest layout that fits, with every option filled in. If none fits, returns the one that comes nearest.
Estimate choose_layout(const Problem& problem);

// Returns whether choose_layout would find a layout that fits, in far less time.
bool has_layout(const Problem& problem);

}  // namespace braid::plan
