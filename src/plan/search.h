#pragma once

#include "plan/estimator.h"

namespace braid::plan {

// The fastest layout that fits, with every option filled in. If none fits, the one that comes nearest.
Estimate choose_layout(const Problem& problem);

// Whether it would find one. This takes far less time.
bool has_layout(const Problem& problem);

}  // namespace braid::plan
