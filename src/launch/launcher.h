#pragma once

#include <span>
#include <string>

#include "config/settings.h"

namespace braid {

// Refuses launch options that cannot describe a job.
void check_launch_options(const Options& options);

// Starts this program again with the same arguments, once for each of this node's ranks, and returns the job's exit
// status. No worker outlives the call, or this process.
int launch_workers(const Settings& settings, int ranks, std::span<const std::string> arguments);

}  // namespace braid
