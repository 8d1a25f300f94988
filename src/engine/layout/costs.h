#pragma once

#include "config/options.h"
#include "data/packing/packing.h"
#include "model/layers/layer.h"

// FLOPs, from dry runs on one imagined rank. So they hold for any architecture, and every rank gets the same figures,
// whatever it holds.
namespace braid::engine {

// What ranks share rows by. One rank has no use for it.
data::RowCost measure_row_cost(const nn::Model& model, int ranks);

// What a pipeline is split by: each unit's forward and backward on a typical row. Empty without a pipeline.
std::vector<int64_t> measure_unit_costs(const nn::Model& model, const data::RowProfile& rows,
                                        const config::Options& options);

// What generation keeps on a stage for each token.
int64_t cache_bytes_of_token(const ModelSpec& model, const Strategy& strategy, int stage);

}  // namespace braid::engine
