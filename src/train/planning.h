#pragma once

#include "backend/comm/world.h"
#include "plan/estimator.h"
#include "train/job.h"

// Where a job meets the planner.
namespace braid::train {

// With no data, rows are of max_length. The context may be dry.
plan::Problem problem_of(const PreparedJob& prepared, plan::Machine machine, ops::Context context);

// Why the job cannot run on this machine, whatever its layout: too little disk for its checkpoints, or a limit that
// reading its data has already passed.
std::optional<std::string> shortage_here(const PreparedJob& prepared, const plan::Problem& problem);

// What the run's checkpoints and result will take of output_dir's disk is not left for offloading.
void set_aside_output_space(const PreparedJob& prepared, plan::Problem& problem);

// The fastest layout that fits, or the nearest, beside as much shared memory for snapshots as is wanted and fits. Sets
// that in the problem. `earlier` is a layout to keep if it still fits.
plan::Estimate choose_with_snapshots(plan::Problem& problem,
                                     const std::optional<config::Options>& earlier = std::nullopt);

struct JobPlan {
  config::Options options;  // with the layout filled in
  Json record;              // for run.json
  std::string summary;
};

// Every rank calls this, and gets the first one's choice. A job that cannot fit is an InputError. `described` takes the
// place of this machine's figures. `resumed` is a checkpoint's account of its run, or null.
JobPlan plan_job(const PreparedJob& prepared, comm::World& world, const std::optional<plan::Machine>& described,
                 const Json& resumed);

}  // namespace braid::train
