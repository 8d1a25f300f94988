#pragma once

#include "plan/problem.h"

// The planner's search space: the values that it may give to options that the user left unset. None of them is lossy.
namespace braid::plan {

// Returns the user's layout once for each valid parallel config, the default one first. A user who sets a ZeRO option
// means it for all ranks, so pipeline parallelism, expert parallelism, smaller shard groups and hierarchical partitions
// are then tried only with `search_all`.
std::vector<LayoutConfig> parallel_configs(const Problem& problem, bool search_all);

// Returns the values of micro_batch_tokens to try, the default one first.
std::vector<int64_t> micro_batch_sizes(const Problem& problem);

// Returns the layouts that turn on one more memory saving, or change where one thing is offloaded.
std::vector<LayoutConfig> leaner_layouts(const Problem& problem, const LayoutConfig& layout);
// Returns the layouts that drop one memory saving, offload to the host instead of the disk, or interleave the pipeline.
std::vector<LayoutConfig> faster_layouts(const Problem& problem, const LayoutConfig& layout);
// Turns on every allowed saving that costs only compute. Also offloads all that it may to `tier`, unless that is the
// device.
LayoutConfig leanest_layout(const Problem& problem, LayoutConfig layout, Tier tier);

// Counts the layout options in which `a` and `b` differ.
int distance_between(const LayoutConfig& a, const LayoutConfig& b);

// Fills in the layout options that are still unset, with the values that `strategy` uses.
LayoutConfig with_layout_filled_in(LayoutConfig layout, const Strategy& strategy);

}  // namespace braid::plan
