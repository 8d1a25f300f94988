#pragma once

#include "config/options.h"
#include "plan/machine.h"

namespace braid::plan {

// Measures one rank of this machine with the options' device, kernels, threads and offload folder, and keeps the
// figures. It must be all that its process does, since it reads the runtime's size from the resident set.
Machine measure_machine(const config::Options& options);

// The figures that were kept, with the memory and disk that there are now. The first time, `braid measure` is run.
Machine this_machine(const config::Options& options);

}  // namespace braid::plan
