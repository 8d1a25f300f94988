#pragma once

#include "engine/schedule/simulator.h"
#include "model/layers/model.h"

namespace braid::engine {

// Dry-runs one unit of each kind, as the context `like` would run it on the busiest sequence-parallel rank. It needs no
// weights and no other rank. Only the strategy's savings, scoring, sequence-parallel size and dtypes matter. `skewed`
// means what it does in ExpertScope.
Footprints measure_footprints(const nn::Model& model, const ops::Context& like, const Strategy& strategy,
                              const Batch& batch, bool skewed);

}  // namespace braid::engine
