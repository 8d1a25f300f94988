#pragma once

#include "plan/estimator.h"

namespace braid::plan {

// For a job that does not fit: sets of flags, each of which is enough to make it. `nearest` is choose_layout's answer.
std::vector<std::string> suggestions(const Problem& problem, const Estimate& nearest);

// Why it does not fit, and then those.
std::string refusal(const Problem& problem, const Estimate& nearest, const std::vector<std::string>& suggestions);

}  // namespace braid::plan
