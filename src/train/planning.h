#pragma once

#include "backend/comm/world.h"
#include "plan/estimator.h"
#include "train/job.h"

// Runs the planner on a training job.
namespace braid::train {

// Builds the planner's input. Without data, rows are assumed to have max_length tokens. The context may be a dry-run
// one.
plan::Problem problem_of(const PreparedJob& prepared, plan::Machine machine, ops::Context context);

// Returns why the job cannot run on this machine under any layout, if it cannot: there is too little disk for its
// checkpoints, or loading its data has already exceeded the memory limit.
std::optional<std::string> find_resource_shortage(const PreparedJob& prepared, const plan::Problem& problem);

// Subtracts the space that checkpoints and the export will need from the disk space for offloading, if they share a
// disk.
void reserve_output_space(const PreparedJob& prepared, plan::Problem& problem);

// Returns the fastest layout that fits, or the closest if none does. Also sets problem.snapshot_slots to the number of
// shared-memory snapshot slots that are wanted and fit. `earlier` is a layout to keep if it still fits.
plan::Estimate choose_with_snapshots(plan::Problem& problem,
                                     const std::optional<engine::LayoutConfig>& earlier = std::nullopt);

struct JobPlan {
  engine::LayoutConfig layout;
  int snapshot_slots = 0;
  double step_seconds = 0;   // an estimate
  int64_t output_bytes = 0;  // the most that checkpoints and the result take on disk
  Json record;               // for run.json
  std::string summary;
};

// Collective: every rank gets rank 0's plan. Throws an InputError if the job cannot fit. `described` replaces this
// machine's specifications. `resumed` is the run record in the checkpoint being resumed, or null.
JobPlan plan_job(const PreparedJob& prepared, comm::World& world, const std::optional<plan::Machine>& described,
                 const Json& resumed);

}  // namespace braid::train
