#pragma once

#include "config/settings.h"

namespace braid::train {

constexpr int64_t kDefaultGenerations = 8;

// Returns one message for each setting that this task rejects, or needs and lacks.
std::vector<std::string> task_problems(const config::Settings& settings);
// Warns about options that the task accepts, but that have no effect given the other options.
void warn_of_unused_task_options(const config::Options& options);
// Fills in TRL's defaults.
void resolve_task_options(config::Options& options);

}  // namespace braid::train
