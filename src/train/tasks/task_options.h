#pragma once

#include "config/settings.h"

namespace braid {

constexpr int64_t kUsualGenerations = 8;

// The settings that this task has no use for, or lacks.
std::vector<std::string> task_problems(const Settings& settings);
// Of those that it takes, and that cannot matter as the others are set.
void warn_of_idle_task_options(const Options& options);
// Fills in TRL's defaults.
void resolve_task_options(Options& options);

}  // namespace braid
