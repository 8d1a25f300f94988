#pragma once

#include <string>

#include "config/settings.h"

namespace braid::launch {

// Throws InputError if the launch options cannot describe a job.
void check_launch_options(const config::Options& options);

// Returns the first input that can be read only once, such as a pipe. Several workers, or a restarted one, could not
// read it.
std::optional<std::string> piped_input(const config::Settings& settings);

// Runs this program with the same arguments once for each of this node's ranks, and returns the job's exit status. If a
// training worker is lost, writes the last in-memory snapshot to disk and, in a single-node job, restarts all workers.
// No worker outlives the call or this process.
int launch_workers(const config::Settings& settings, int ranks);

}  // namespace braid::launch
