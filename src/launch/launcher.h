#pragma once

#include <string>

#include "config/settings.h"

namespace braid::launch {

// Refuses launch options that cannot describe a job.
void check_launch_options(const config::Options& options);

// The first of the job's inputs that can be read only once, and so not by several workers or after a restart.
std::optional<std::string> piped_input(const config::Settings& settings);

// Starts this program again with the same arguments, once for each of this node's ranks, and returns the job's exit
// status. When a training worker is lost it writes the last snapshot to disk and, on one node, starts them all again.
// No worker outlives the call, or this process.
int launch_workers(const config::Settings& settings, int ranks);

}  // namespace braid::launch
