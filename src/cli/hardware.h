#pragma once

#include "config/import/importer.h"
#include "plan/problem.h"
#include "train/job.h"

// The hardware that a command plans for: this machine, or one that `hardware` or a recipe describes.
namespace braid::cli {

// Returns nothing if the command is for this machine.
std::optional<plan::Machine> described_hardware(const config::Settings& settings);
// Returns this machine, measured with the threads that its first worker would have.
plan::Machine local_machine(config::Options options);

config::RankCount count_ranks(const config::Settings& settings);

// Throws an InputError if the job would shard over part of an MI300X mesh, unless that is allowed. Returns true if it
// is allowed and the job does so.
bool check_mi300x_mesh(const std::optional<plan::Machine>& described, const config::Options& options,
                       config::RankCount count);

plan::Problem problem_on(const train::PreparedJob& prepared, const plan::Machine& machine, bool is_described);

}  // namespace braid::cli
