#pragma once

#include "config/import/importer.h"
#include "plan/problem.h"
#include "train/job.h"

// The hardware that a command means: this machine, or one that `hardware` or a recipe describes.
namespace braid::cli {

std::optional<Machine> described_hardware(const Settings& settings);
// As its first worker would find it.
Machine local_machine(Options options);

RankCount count_ranks(const Settings& settings);

// An InputError if the job would shard over part of an MI300X mesh. True if that is allowed, and it does.
bool check_mesh(const std::optional<Machine>& described, const Options& options, RankCount count);

Problem problem_on(const PreparedJob& prepared, const Machine& machine, bool is_described);

}  // namespace braid::cli
