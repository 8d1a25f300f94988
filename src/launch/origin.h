#pragma once

#include <string>

// The process that outlives this worker's restarts: Braid's launcher or torchrun's agent, and else this one.
namespace braid::launch {

// The same for all the workers that one launcher starts, and for no others. Empty if no launcher would restart this.
std::string launcher_id();

double seconds_since_launch();

}  // namespace braid::launch
