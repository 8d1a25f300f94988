#pragma once

#include "backend/comm/world.h"
#include "train/job.h"

namespace braid::train {

// Refuses a job whose ranks differ in anything that they must do together, and names what. They would else hang, or
// train on different things.
void check_ranks_agree(const Job& job, int64_t resumed_step, comm::World& world);

}  // namespace braid::train
