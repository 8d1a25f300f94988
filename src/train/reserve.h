#pragma once

#include "engine/engine.h"
#include "train/job.h"

namespace braid::train {

// Every rank calls this. Verifies the programs that the job will run, takes all the memory that they will need, and
// returns the plan as run.json has it.
Json prepare_engine(engine::Engine& engine, const Job& job);

}  // namespace braid::train
