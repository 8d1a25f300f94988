#pragma once

#include "engine/executor/executor.h"

namespace braid::engine {

struct UnitCost {
  int64_t saved_bytes = 0;      // what its forward leaves allocated: its saved tensors and its output
  int64_t transient_bytes = 0;  // the peak of its forward or backward, above what was allocated before
  int64_t flops = 0;
};

struct StepCost {
  int64_t peak_bytes = 0;  // excludes what the ParamStore holds
  int64_t flops = 0;
  std::vector<UnitCost> units;  // measured on the first micro-batch; zero for the units of other stages
  std::map<int, int64_t> offloaded_activation_bytes;
  HeldWeights held;
};

// Counts the memory and FLOPs that the program would use on `context`, without touching memory or communicating.
StepCost dry_run(const Program& program, const ops::Context& context, const nn::Model& model, const ParamStore& store,
                 comm::World& world, StepInputs inputs);

}  // namespace braid::engine
