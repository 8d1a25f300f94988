#pragma once

#include "data/packing/packing.h"
#include "engine/layout/config.h"
#include "model/layers/layer.h"

// FLOP counts from dry runs on one simulated rank. They therefore work for any architecture, and every rank gets the
// same numbers, whichever shard it holds.
namespace braid::engine {

// The cost model that balances dataset rows across ranks. With a single rank, nothing is measured.
data::RowCost measure_row_cost(const nn::Model& model, int ranks);

// Each unit's forward and backward FLOPs on a typical row, for balancing pipeline stages. Empty without a pipeline.
std::vector<int64_t> measure_unit_costs(const nn::Model& model, const data::RowProfile& rows,
                                        const LayoutConfig& layout);

// The KV cache bytes that one token takes on the stage.
int64_t cache_bytes_of_token(const ModelSpec& model, const Strategy& strategy, int stage);

}  // namespace braid::engine
