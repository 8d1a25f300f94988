#include "engine/schedule/pipeline.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>
#include <utility>

#include "base/arithmetic.h"
#include "base/error.h"

namespace braid::engine {
namespace {

// Micro-batches run in rounds of `stages`, and a round goes through all of a stage's chunks before the next starts. A
// short last round is ordered like a full one, with the missing micro-batches skipped.
std::vector<PipelineAction> stage_actions(int stage, int stages, int chunks, int micro_batches, bool with_backward) {
  const int own_chunks = chunks / stages;
  const int forwards = static_cast<int>(round_up(micro_batches, stages)) * own_chunks;
  const int later_stages = stages - 1 - stage;
  const int warmup_forwards = own_chunks == 1 ? later_stages : 2 * later_stages + (own_chunks - 1) * stages;
  std::vector<PipelineAction> actions;
  const auto add = [&](int number, bool backward) {
    const int micro_batch = number / chunks * stages + number % stages;
    const int own_chunk = number / stages % own_chunks;
    if (number < 0 || number >= forwards || micro_batch >= micro_batches) return;
    const int chunk = (backward ? own_chunks - 1 - own_chunk : own_chunk) * stages + stage;
    actions.push_back({.chunk = chunk, .micro_batch = micro_batch, .backward = backward});
  };
  for (int number = 0; number < forwards + warmup_forwards; ++number) {
    add(number, false);
    if (with_backward) add(number - warmup_forwards, true);
  }
  return actions;
}

// Returns the sum of the squared stage costs, and the sum of the squared chunk costs.
std::pair<double, double> imbalance(const std::vector<int>& sizes, std::span<const double> cost_before, int stages) {
  std::vector<double> stage_costs(stages);
  double chunk_squares = 0;
  int unit = 0;
  for (size_t chunk = 0; chunk < sizes.size(); ++chunk) {
    const double cost = cost_before[unit + sizes[chunk]] - cost_before[unit];
    stage_costs[chunk % stages] += cost;
    chunk_squares += cost * cost;
    unit += sizes[chunk];
  }
  return {std::inner_product(stage_costs.begin(), stage_costs.end(), stage_costs.begin(), 0.0), chunk_squares};
}

}  // namespace

std::vector<std::vector<PipelineAction>> timetable(int stages, int chunks, int micro_batches, bool with_backward) {
  std::vector<std::vector<PipelineAction>> table(stages);
  for (int stage = 0; stage < stages; ++stage)
    table[stage] = stage_actions(stage, stages, chunks, micro_batches, with_backward);

  std::map<std::tuple<int, int, bool>, int> end_times;
  std::vector<size_t> next_untimed(stages);
  bool progressed = true;
  while (progressed) {
    progressed = false;
    for (int stage = 0; stage < stages; ++stage) {
      for (size_t& at = next_untimed[stage]; at < table[stage].size(); ++at) {
        PipelineAction& action = table[stage][at];
        int start = at == 0 ? 0 : table[stage][at - 1].ends_at;
        if (const int source = action.chunk + (action.backward ? 1 : -1); source >= 0 && source < chunks) {
          const auto input = end_times.find({source, action.micro_batch, action.backward});
          if (input == end_times.end()) break;
          start = std::max(start, input->second);
        }
        action.ends_at = start + (action.backward ? 2 : 1);
        end_times[{action.chunk, action.micro_batch, action.backward}] = action.ends_at;
        progressed = true;
      }
    }
  }
  expect(std::ssize(end_times) == int64_t{chunks} * micro_batches * (with_backward ? 2 : 1),
         "every turn gets its input");
  return table;
}

std::vector<int> cut_by_cost(std::span<const int64_t> unit_costs, int stages, int chunks) {
  const int units = static_cast<int>(unit_costs.size());
  expect(chunks <= units, "each chunk can have a unit");
  std::vector<double> cost_before(units + 1);
  for (int unit = 0; unit < units; ++unit) cost_before[unit + 1] = cost_before[unit] + unit_costs[unit];

  // Start from equal unit counts, and move one unit between two chunks for as long as that improves the balance.
  std::vector<int> sizes(chunks);
  for (int chunk = 0; chunk < chunks; ++chunk) sizes[chunk] = units * (chunk + 1) / chunks - units * chunk / chunks;
  auto best_score = imbalance(sizes, cost_before, stages);
  bool improved = true;
  while (improved) {
    improved = false;
    const std::vector<int> start = sizes;
    for (int giver = 0; giver < chunks; ++giver) {
      for (int taker = 0; taker < chunks && start[giver] > 1; ++taker) {
        std::vector<int> tried = start;
        --tried[giver];
        ++tried[taker];
        if (const auto score = imbalance(tried, cost_before, stages); score < best_score) {
          best_score = score;
          sizes = std::move(tried);
          improved = true;
        }
      }
    }
  }
  std::vector<int> cuts(chunks - 1);
  std::partial_sum(sizes.begin(), sizes.end() - 1, cuts.begin());
  return cuts;
}

}  // namespace braid::engine
