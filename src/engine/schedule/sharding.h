#pragma once

#include "base/specs/strategy.h"
#include "engine/schedule/program.h"

// ZeRO and offloaded shards, as passes over a program that was written for one rank. They know each group's Placement,
// and no stage.
namespace braid::engine {

// Brings each group's whole weights together before the units that need them.
void add_gathers(Program& program, const ModelSpec& model, const Strategy& strategy);

// Sums gradients over ranks and tied stages, as soon as each buffer has had its last write.
void add_reductions(Program& program, const ModelSpec& model, const Strategy& strategy);

// Starts gathers and fetches early, so that they run while earlier units compute.
void hoist_prefetches(Program& program, const ModelSpec& model, const Strategy& strategy);

}  // namespace braid::engine
