#pragma once

#include "pretrained/engine.h"
#include "train/job.h"

namespace braid {

// Every rank calls this. Verifies the programs that the job will run, takes all the memory that they will need, and
// returns the plan as run.json has it.
Json prepare_engine(Engine& engine, const Job& job);

// The layout in words, as in "4 ranks (2 pipeline x 2 data x 1 sequence) under ZeRO-1". Empty for one rank.
std::string describe_layout(const Strategy& strategy);

}  // namespace braid
