#pragma once

#include "config/settings.h"

namespace braid::train {

constexpr int64_t kUsualGenerations = 8;

// The settings that this task has no use for, or lacks.
std::vector<std::string> task_problems(const config::Settings& settings);
// Of those that it takes, and that cannot matter as the others are set.
void warn_of_idle_task_options(const config::Options& options);
// Fills in TRL's defaults.
void resolve_task_options(config::Options& options);

}  // namespace braid::train
