#pragma once

#include "plan/problem.h"

// What the planner may do with the options that the user left open. Nothing here is lossy.
namespace braid {

// The user's options, with each way to arrange the ranks filled in. The first is the plainest. A user who names a ZeRO
// option means it of all ranks, so pipelines, expert ranks, smaller groups and second copies are then tried only
// `freely`.
std::vector<Options> arrangements(const Problem& problem, bool freely);

// The usual one first.
std::vector<int64_t> micro_batch_sizes(const Problem& problem);

// The layout with one more way to save memory, or with something kept elsewhere.
std::vector<Options> leaner_layouts(const Problem& problem, const Options& layout);
// The layout with one way fewer, or with its pipeline interleaved.
std::vector<Options> quicker_layouts(const Problem& problem, const Options& layout);
// With every saving that costs only computing. With a tier's name, all that can be is offloaded there too.
Options leanest_layout(const Problem& problem, Options layout, const std::string& tier = "");

bool offloads_to_disk(const Options& layout);

// In how many options two layouts differ.
int distance_between(const Options& a, const Options& b);

// With what is still open written out, as the strategy has it.
Options with_layout_filled_in(Options layout, const Strategy& strategy);

}  // namespace braid
