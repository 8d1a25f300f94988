#pragma once

#include <optional>
#include <span>
#include <string>

#include "config/options.h"
#include "core/strategy.h"

// From the layout options to a Strategy. Nothing here needs a device or a weight.
namespace braid {

// Why these options cannot work on so many ranks, or would have no effect; if they cannot work, the last line is the
// nearest layout that can. `units` is the model's number of them, once that is known.
std::vector<std::string> layout_problems(const Options& options, int ranks, std::optional<int> units);

// Of options that work, but do less than they seem to.
void warn_of_idle_layout(const Options& options, int ranks);

// How many ranks read different rows.
int64_t data_ranks(const Options& options, int ranks);

// Fills in what the user left open, of options that have no problems. Only a pipeline needs `unit_costs`.
Strategy choose_strategy(const Options& options, DType precision, int ranks, int ranks_per_node,
                         std::span<const int64_t> unit_costs);

}  // namespace braid
