#pragma once

#include "engine/session/session.h"
#include "train/planning.h"

namespace braid::train {

// Verifies the programs that the job will run, reserves all the memory that they will need, and returns the plan in
// run.json's format. Every rank calls this.
Json prepare_session(engine::Session& session, const Job& job, const JobPlan& planned);

}  // namespace braid::train
