#pragma once

#include "state/checkpoint.h"
#include "train/job.h"
#include "train/run_folder.h"

namespace braid {

// How a job relates to what its output folder holds.
struct Start {
  bool finished = false;     // this very run is there, and done
  bool clear_first = false;  // something else is there, and the user said to replace it
  std::optional<Checkpoint> checkpoint;
};

// Of the run that these options would go on with. If there is none, it is now, by rank 0's clock.
FirstStart first_start(const Options& options, World& world);

// Refuses a folder where the run would replace its own inputs, or a model that it may not overwrite. This comes before
// the folder's lock, so that not even that is left in it.
void check_folder_is_ours(const Options& options);

// Changes nothing on disk.
Start decide_start(const Job& job, const RunFolder& folder, Comm& everyone);

}  // namespace braid
