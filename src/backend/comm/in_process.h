#pragma once

#include "backend/comm/world.h"

namespace braid::comm {

// Runs `body` for each rank of a world, on threads of this process. The first to throw stops the others at their next
// exchange, and its exception is thrown from here. A send always waits for its receive, so no deadlock can hide.
// The ranks are split across `nodes` simulated nodes.
void run_ranks_in_process(int ranks, const std::function<void(World&)>& body, int nodes = 1);

}  // namespace braid::comm
