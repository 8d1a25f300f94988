#pragma once

#include "plan/problem.h"

// The planner's search space: the values that it may give to options that the user left unset. None of them is lossy.
namespace braid::plan {

// Returns the user's options once for each valid parallel config, the default one first. A user who sets a ZeRO option
// means it for all ranks, so pipeline parallelism, expert parallelism, smaller shard groups and hierarchical partitions
// are then tried only with `search_all`.
std::vector<config::Options> parallel_configs(const Problem& problem, bool search_all);

// Returns the values of micro_batch_tokens to try, the default one first.
std::vector<int64_t> micro_batch_sizes(const Problem& problem);

// Returns the layouts that turn on one more memory saving, or change where one thing is offloaded.
std::vector<config::Options> leaner_layouts(const Problem& problem, const config::Options& layout);
// Returns the layouts that drop one memory saving, offload to the host instead of the disk, or interleave the pipeline.
std::vector<config::Options> faster_layouts(const Problem& problem, const config::Options& layout);
// Turns on every allowed saving that costs only compute. If `tier` is named, also offloads all that it may to that
// tier.
config::Options leanest_layout(const Problem& problem, config::Options layout, const std::string& tier = "");

bool offloads_to_disk(const config::Options& layout);

// Counts the layout options in which `a` and `b` differ.
int distance_between(const config::Options& a, const config::Options& b);

// Fills in the layout options that are still unset, with the values that `strategy` uses.
config::Options with_layout_filled_in(config::Options layout, const Strategy& strategy);

}  // namespace braid::plan
