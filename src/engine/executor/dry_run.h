#pragma once

#include "engine/executor/executor.h"

namespace braid::engine {

struct UnitCost {
  int64_t saved_bytes = 0;      // what its forward leaves behind: its stash and its output
  int64_t transient_bytes = 0;  // the most that its forward or backward holds beyond what it began with
  int64_t flops = 0;
};

struct StepCost {
  int64_t peak_bytes = 0;  // beyond what the store holds
  int64_t flops = 0;
  std::vector<UnitCost> units;  // on the first micro-batch; zero for other stages'
  std::map<int, int64_t> offloaded_activation_bytes;
  HeldWeights held;
};

// Allocates and counts as `context` would, but touches no memory and no other rank.
StepCost dry_run(const Program& program, const ops::Context& context, const nn::Model& model, const ParamStore& store,
                 comm::World& world, StepInputs inputs);

}  // namespace braid::engine
