#pragma once

#include "engine/schedule/program.h"

namespace braid::engine {

// Activation offload: evicts each block's saved tensors after its forward, and fetches them before its backward.
void offload_activations(Program& program, const ModelSpec& model);

}  // namespace braid::engine
