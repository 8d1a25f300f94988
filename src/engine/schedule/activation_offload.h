#pragma once

#include "engine/schedule/program.h"

namespace braid::engine {

// Activation offload: evicts each block's stash after its forward, and fetches it before its backward.
void offload_activations(Program& program, const ModelSpec& model);

}  // namespace braid::engine
