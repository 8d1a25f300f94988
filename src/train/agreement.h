#pragma once

#include "backend/comm/world.h"
#include "train/job.h"

namespace braid::train {

// Throws an InputError that lists the differences if this rank's options, model or data differ from rank 0's. The ranks
// would otherwise hang, or train on different things.
void check_ranks_agree(const Job& job, int64_t resumed_step, comm::World& world);

}  // namespace braid::train
