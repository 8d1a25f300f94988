#pragma once

#include <string>

// The origin is the process that outlives this worker's restarts: Braid's launcher or torchrun's agent. Without either,
// it is this process.
namespace braid::launch {

// Returns an id that all workers of one launcher share, and no others. It is empty if no launcher would restart this
// process.
std::string launcher_id();

double seconds_since_launch();

}  // namespace braid::launch
