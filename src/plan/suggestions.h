#pragma once

#include "plan/estimator.h"

namespace braid::plan {

// For a job that does not fit, returns sets of flags that would each make it fit. `nearest` is choose_layout's result.
std::vector<std::string> suggestions(const Problem& problem, const Estimate& nearest);

// Returns the error message: why the job does not fit, and then the suggestions.
std::string refusal(const Problem& problem, const Estimate& nearest, const std::vector<std::string>& suggestions);

}  // namespace braid::plan
