#pragma once

#include "config/settings.h"

namespace braid::launch {

// Shell commands that start this job with `ranks` on each node: under the launcher that print_launch names, or else
// under each, with a comment above it.
std::string launch_commands(const config::Settings& settings, int ranks, bool on_cpu);

}  // namespace braid::launch
