#pragma once

#include <optional>
#include <span>
#include <string>

#include "base/specs/strategy.h"
#include "data/packing/row_profile.h"
#include "engine/layout/config.h"

// Turns a LayoutConfig into a Strategy. Nothing here needs a device or any weights.
namespace braid::engine {

// Lists the reasons why the layout cannot work on this many ranks, or would have no effect. If it cannot work, the
// last entry suggests the nearest layout that can. `model` is null if it is not known yet.
std::vector<std::string> layout_problems(const LayoutConfig& layout, int ranks, const ModelSpec* model);

// Warns about options that are valid but do less than they seem to.
void warn_of_ineffective_layout(const LayoutConfig& layout, int ranks);

// The data-parallel size: how many ranks read different dataset rows.
int64_t data_ranks(const LayoutConfig& layout, int ranks);

// On CPU, GEMMs reach full speed by 1,024 tokens, and more only costs memory.
constexpr int64_t default_micro_batch_tokens(bool on_cpu) {
  return on_cpu ? 1024 : 4096;
}

// The pipeline bubble is (stages - 1) / micro-batches of the working time, so this many keep it under a quarter.
constexpr int micro_batches_at_once(const Mesh& mesh) {
  return 4 * mesh.stages;
}

data::PackingOptions sharing_on(const Mesh& mesh, int rank, data::RowCost cost);

// The layout must have passed layout_problems(). `unit_costs` is needed only for a pipeline.
Strategy choose_strategy(const LayoutConfig& layout, const StepConfig& step, DType precision, int ranks,
                         int ranks_per_node, std::span<const int64_t> unit_costs);

}  // namespace braid::engine
