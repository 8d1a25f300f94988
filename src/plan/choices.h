#pragma once

#include "plan/problem.h"

// What the planner may do with the options that the user left open. Nothing here is lossy.
namespace braid::plan {

// The user's options, with each way to arrange the ranks filled in. The first is the plainest. A user who names a ZeRO
// option means it of all ranks, so pipelines, expert ranks, smaller groups and second copies are then tried only
// `freely`.
std::vector<config::Options> arrangements(const Problem& problem, bool freely);

// The usual one first.
std::vector<int64_t> micro_batch_sizes(const Problem& problem);

// The layout with one more way to save memory, or with something kept elsewhere.
std::vector<config::Options> leaner_layouts(const Problem& problem, const config::Options& layout);
// The layout with one way fewer, or with its pipeline interleaved.
std::vector<config::Options> quicker_layouts(const Problem& problem, const config::Options& layout);
// With every saving that costs only computing. With a tier's name, all that can be is offloaded there too.
config::Options leanest_layout(const Problem& problem, config::Options layout, const std::string& tier = "");

bool offloads_to_disk(const config::Options& layout);

// In how many options two layouts differ.
int distance_between(const config::Options& a, const config::Options& b);

// With what is still open written out, as the strategy has it.
config::Options with_layout_filled_in(config::Options layout, const Strategy& strategy);

}  // namespace braid::plan
