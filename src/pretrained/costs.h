#pragma once

#include "data/packing.h"
#include "nn/layer.h"

// FLOPs, from dry runs of the whole model on one imagined rank. So they hold for any architecture, and every rank gets
// the same figures, whatever it holds.
namespace braid {

RowCost measure_row_cost(const Model& model);

// Of each unit's forward and backward.
std::vector<int64_t> measure_unit_costs(const Model& model, const Batch& batch, bool recompute);

}  // namespace braid
