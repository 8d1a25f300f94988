#pragma once

#include <set>

#include "base/specs/strategy.h"
#include "engine/schedule/program.h"

// ZeRO and shard offload, as passes over a program that was written for one rank. The passes see only each group's
// Placement, and never the ZeRO stage.
namespace braid::engine {

// Inserts the fetches and all-gathers that produce a group's unsharded weights before the units that read them.
void add_gathers(Program& program, const ModelSpec& model, const Strategy& strategy);

// Inserts the gradient reductions over ranks and tied stages, each right after its buffer's last write.
void add_reductions(Program& program, const ModelSpec& model, const Strategy& strategy, Accumulation accumulation);

// Returns the reductions that are still to do for these groups, when no backward program was the last of its step.
Program deferred_reductions(const std::set<int>& groups, const ModelSpec& model, const Strategy& strategy);

// Moves all-gathers and fetches earlier, so that they overlap with the compute of earlier units.
void hoist_prefetches(Program& program, const ModelSpec& model, const Strategy& strategy);

}  // namespace braid::engine
