#pragma once

#include "engine/schedule/program.h"

namespace braid {

// Activation offload: evicts each block's stash after its forward, and fetches it before its backward.
void park_stashes(Program& program, const ModelSpec& model);

}  // namespace braid
