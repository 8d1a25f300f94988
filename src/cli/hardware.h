#pragma once

#include "config/import/importer.h"
#include "plan/problem.h"
#include "train/job.h"

// The hardware that a command means: this machine, or one that `hardware` or a recipe describes.
namespace braid::cli {

std::optional<plan::Machine> described_hardware(const config::Settings& settings);
// As its first worker would find it.
plan::Machine local_machine(config::Options options);

config::RankCount count_ranks(const config::Settings& settings);

// An InputError if the job would shard over part of an MI300X mesh. True if that is allowed, and it does.
bool check_mesh(const std::optional<plan::Machine>& described, const config::Options& options, config::RankCount count);

plan::Problem problem_on(const train::PreparedJob& prepared, const plan::Machine& machine, bool is_described);

}  // namespace braid::cli
