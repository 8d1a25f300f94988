#pragma once

#include "engine/schedule/simulator.h"
#include "model/layers/layer.h"

namespace braid::engine {

// Dry runs of one unit of each kind, as `like` would run it on the busiest sequence rank. They need no weights and no
// other rank. Of the strategy, only the savings, the sequence ranks and the types count. `skewed` is as in
// an ExpertScope.
Footprints measure_footprints(const nn::Model& model, const ops::Context& like, const Strategy& strategy,
                              const Batch& batch, bool skewed);

}  // namespace braid::engine
