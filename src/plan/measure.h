#pragma once

#include "config/options.h"
#include "plan/machine.h"

namespace braid::plan {

// Benchmarks one rank of this machine with the options' device, kernels, threads and offload folder, and caches the
// result. The process must do nothing else, since the runtime's size is read from its resident set.
Machine measure_machine(const config::Options& options);

// Returns the cached measurements, with the memory and disk space that are available now. If there are none yet, it
// runs `braid measure`.
Machine this_machine(const config::Options& options);

}  // namespace braid::plan
