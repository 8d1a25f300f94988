#pragma once

#include "launch/config.h"
#include "launch/gpus.h"

namespace braid::config {
struct Options;
}

// Makes the launcher's configs from the flat options.
namespace braid::launch {

// Returns the option `ranks`, or else `gpus`. Throws InputError if both are set and differ.
std::optional<int64_t> requested_ranks(const config::Options& options);

LaunchConfig launch_config(const config::Options& options);
GpuJob gpu_job(const config::Options& options, int ranks_on_node, bool one_node);

}  // namespace braid::launch
