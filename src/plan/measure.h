#pragma once

#include "engine/engine.h"
#include "plan/machine.h"

namespace braid::plan {

struct MeasureConfig {
  engine::EngineConfig engine{};
  std::optional<int64_t> threads{};  // one for each core if unset
  bool has_offload_dir = false;      // the user named the offload folder, so it is not just the default
};

// Benchmarks one rank of this machine with the config's device, kernels, threads and offload folder, and caches the
// result. The process must do nothing else, since the runtime's size is read from its resident set.
Machine measure_machine(const MeasureConfig& config);

// Returns the cached measurements, with the memory and disk space that are available now. If there are none yet, it
// runs `braid measure`.
Machine this_machine(const MeasureConfig& config);

}  // namespace braid::plan
