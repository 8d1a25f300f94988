#pragma once

#include "config/settings.h"

namespace braid::cli {

// Returns the shell command that starts this job with `ranks` on each node, for the launcher that print_launch names.
// If it names none, returns one command for each launcher, with a comment above it.
std::string launch_commands(const config::Settings& settings, int ranks, bool on_cpu);

}  // namespace braid::cli
