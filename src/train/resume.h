#pragma once

#include "checkpoint/checkpoint.h"
#include "train/job.h"
#include "train/run_folder.h"

namespace braid::train {

// How a job starts, given what its output folder holds.
struct StartDecision {
  bool finished = false;     // the folder holds this same run, finished
  bool clear_first = false;  // the folder holds something else, which the user allows replacing
  std::optional<checkpoint::Checkpoint> checkpoint;
  enum Source { own_checkpoint, snapshot, named_checkpoint } source = own_checkpoint;
  bool is_on_new_batches = false;  // a branch that takes the checkpoint's state, and counts its own steps from 0
  int64_t oldest_damaged = std::numeric_limits<int64_t>::max();
  Json reward_code{};  // hashes of the reward code, for run.json
};

// Returns the ids of all nodes' launchers, for run.json.
Json launchers_of(comm::World& world);

// Adjusts the settings so that a restart resumes the run instead of replacing it. It is a restart if one of `launchers`
// has started this run before. `resume never` is also overridden if the unfinished run in the folder began with it too,
// as happens when a job is requeued.
config::Settings adjust_for_restart(config::Settings settings, const Json& launchers, comm::World& world);

// Returns the first start of the run that these options would resume. For a new run, that is now, by rank 0's clock.
FirstStart first_start(const config::Options& options, comm::World& world);

// Rejects an output_dir that is inside the run's data, or holds a model that it may not overwrite. This runs before the
// folder is locked, so that a rejected folder is not even left with a lock file.
void check_folder_is_ours(const config::Options& options);

// The same check, for a command that only writes a model.
void check_export_folder(const model::ModelSource& source, const config::Options& options);
// The part of that check that applies to every export format.
void check_folder_has_no_run(const model::ModelSource& source, const Path& folder);

// Keeps a resumed run's original number of steps, and so its learning-rate schedule, even if a newer release produces
// different rows from its data. Logs what has changed.
void carry_over_upgrade(Job& job, const checkpoint::Checkpoint& checkpoint);

// Decides whether to start afresh or resume, and from which checkpoint. Changes nothing on disk, except that it may
// commit a snapshot of this same run.
StartDecision decide_start(const Job& job, const RunFolder& folder, comm::World& world);

}  // namespace braid::train
