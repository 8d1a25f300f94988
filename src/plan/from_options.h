#pragma once

#include "plan/measure.h"
#include "plan/problem.h"

namespace braid::config {
struct Options;
}

// Makes the planner's configs from the flat options.
namespace braid::plan {

// The options must have their batch size resolved.
PlanConfig plan_config(const config::Options& options);
MeasureConfig measure_config(const config::Options& options);

}  // namespace braid::plan
