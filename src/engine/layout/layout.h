#pragma once

#include <optional>
#include <span>
#include <string>

#include "base/files.h"
#include "base/specs/strategy.h"
#include "config/options.h"
#include "data/packing/packing.h"

// From the layout options to a Strategy. Nothing here needs a device or a weight.
namespace braid::engine {

// Why these options cannot work on so many ranks, or would have no effect; if they cannot work, the last line is the
// nearest layout that can. `model` is null until it is known.
std::vector<std::string> layout_problems(const config::Options& options, int ranks, const ModelSpec* model);

// Of options that work, but do less than they seem to.
void warn_of_idle_layout(const config::Options& options, int ranks);

// How many ranks read different rows.
int64_t data_ranks(const config::Options& options, int ranks);

// On CPU, GEMMs are at full speed by 1,024 rows, and more only costs memory.
constexpr int64_t usual_micro_batch_tokens(bool on_cpu) {
  return on_cpu ? 1024 : 4096;
}

// A pipeline idles for (stages - 1) / micro-batches of its working time, so this many keep that under a quarter.
constexpr int micro_batches_at_once(const Mesh& mesh) {
  return 4 * mesh.stages;
}

data::Sharing sharing_on(const Mesh& mesh, int rank, data::RowCost cost);

Path offload_folder(const config::Options& options);

// Of options that have no problems. What is left open is off, or as plain as it can be. Only a pipeline needs
// `unit_costs`.
Strategy choose_strategy(const config::Options& options, DType precision, int ranks, int ranks_per_node,
                         std::span<const int64_t> unit_costs);

}  // namespace braid::engine
