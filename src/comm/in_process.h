#pragma once

#include "comm/world.h"

namespace braid {

// Runs `body` for each rank of a world, on threads of this process. The first to throw stops the others at their next
// exchange, and its exception is thrown from here. A send always waits for its receive, so no deadlock can hide.
void run_ranks_in_process(int ranks, const std::function<void(World&)>& body);

}  // namespace braid
