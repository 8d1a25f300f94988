#pragma once

#include "checkpoint/checkpoint.h"
#include "train/job.h"
#include "train/run_folder.h"

namespace braid::train {

// How a job relates to what its output folder holds.
struct Start {
  bool finished = false;     // this very run is there, and done
  bool clear_first = false;  // something else is there, and the user said to replace it
  std::optional<checkpoint::Checkpoint> checkpoint;
  enum Source { own_checkpoint, snapshot, named_checkpoint } source = own_checkpoint;
  int64_t oldest_damaged = std::numeric_limits<int64_t>::max();
  Json reward_code{};  // its hashes, for run.json
};

// Of each node, for run.json.
Json launchers_of(comm::World& world);

// If one of these launchers has started this run before, this is a restart, which must not replace it. The same
// goes for `resume never` where the unfinished run there began with that too, as a requeued job's has.
config::Settings as_restart_needs(config::Settings settings, const Json& launchers, comm::World& world);

// Of the run that these options would go on with. If there is none, it is now, by rank 0's clock.
FirstStart first_start(const config::Options& options, comm::World& world);

// Refuses a folder among the run's data, or with a model that it may not overwrite. This comes before the folder's
// lock, so that not even that is left in it.
void check_folder_is_ours(const config::Options& options);

// The same for a command that only writes a model.
void check_folder_takes_export(const model::ModelSource& source, const config::Options& options);
// The part of that which holds for any format.
void check_folder_has_no_run(const model::ModelSource& source, const Path& folder);

// A run keeps the number of steps that it began with, and so its learning-rate schedule, even where a newer release
// makes other rows of its data. This says what has changed.
void carry_over_upgrade(Job& job, const checkpoint::Checkpoint& checkpoint);

// Changes nothing on disk, except that it may commit a snapshot of this very run.
Start decide_start(const Job& job, const RunFolder& folder, comm::World& world);

}  // namespace braid::train
