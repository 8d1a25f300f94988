#pragma once

#include "base/files.h"
#include "launch/config.h"

namespace braid::launch {

// Throws InputError if the config cannot describe a job.
void check_launch_config(const LaunchConfig& config);

// What the launcher needs to recover a training run that has lost a worker.
struct Recovery {
  Path output_dir;
  int64_t max_restarts = 0;
};

// Runs this program with the same arguments once for each of this node's ranks, and returns the job's exit status. With
// `recovery`, the loss of a worker writes the last in-memory snapshot to disk and, in a single-node job, restarts all
// workers. No worker outlives the call or this process.
int launch_workers(const LaunchConfig& config, int ranks, const std::optional<Recovery>& recovery);

}  // namespace braid::launch
