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

// Micro-batches go in rounds of one for each stage, and a round goes through all of a stage's chunks before the next.
// A short last round is ordered as a full one, less what is not there.
std::vector<PipelineAction> turns_of(int stage, int stages, int chunks, int micro_batches, bool with_backward) {
  const int own_chunks = chunks / stages;
  const int forwards = static_cast<int>(round_up(micro_batches, stages)) * own_chunks;
  const int later_stages = stages - 1 - stage;
  const int head_start = own_chunks == 1 ? later_stages : 2 * later_stages + (own_chunks - 1) * stages;
  std::vector<PipelineAction> turns;
  const auto add = [&](int number, bool backward) {
    const int micro_batch = number / chunks * stages + number % stages;
    const int own_chunk = number / stages % own_chunks;
    if (number < 0 || number >= forwards || micro_batch >= micro_batches) return;
    turns.push_back({(backward ? own_chunks - 1 - own_chunk : own_chunk) * stages + stage, micro_batch, backward});
  };
  for (int number = 0; number < forwards + head_start; ++number) {
    add(number, false);
    if (with_backward) add(number - head_start, true);
  }
  return turns;
}

// Sums of squares: of the stages' costs, and of the chunks'.
std::pair<double, double> unevenness(const std::vector<int>& sizes, std::span<const double> cost_before, int stages) {
  std::vector<double> loads(stages);
  double of_chunks = 0;
  int unit = 0;
  for (size_t chunk = 0; chunk < sizes.size(); unit += sizes[chunk++]) {
    const double cost = cost_before[unit + sizes[chunk]] - cost_before[unit];
    loads[chunk % stages] += cost;
    of_chunks += cost * cost;
  }
  return {std::inner_product(loads.begin(), loads.end(), loads.begin(), 0.0), of_chunks};
}

}  // namespace

std::vector<std::vector<PipelineAction>> timetable(int stages, int chunks, int micro_batches, bool with_backward) {
  std::vector<std::vector<PipelineAction>> table(stages);
  for (int stage = 0; stage < stages; ++stage)
    table[stage] = turns_of(stage, stages, chunks, micro_batches, with_backward);

  std::map<std::tuple<int, int, bool>, int> ended;
  std::vector<size_t> timed(stages);
  for (bool moved = true; std::exchange(moved, false);) {
    for (int stage = 0; stage < stages; ++stage) {
      for (size_t& at = timed[stage]; at < table[stage].size(); ++at, moved = true) {
        PipelineAction& turn = table[stage][at];
        int start = at == 0 ? 0 : table[stage][at - 1].ends_at;
        if (const int source = turn.chunk + (turn.backward ? 1 : -1); source >= 0 && source < chunks) {
          const auto input = ended.find({source, turn.micro_batch, turn.backward});
          if (input == ended.end()) break;
          start = std::max(start, input->second);
        }
        ended[{turn.chunk, turn.micro_batch, turn.backward}] = turn.ends_at = start + (turn.backward ? 2 : 1);
      }
    }
  }
  expect(std::ssize(ended) == int64_t{chunks} * micro_batches * (with_backward ? 2 : 1), "every turn gets its input");
  return table;
}

std::vector<int> cut_by_cost(std::span<const int64_t> unit_costs, int stages, int chunks) {
  const int units = static_cast<int>(unit_costs.size());
  expect(chunks <= units, "each chunk can have a unit");
  std::vector<double> cost_before(units + 1);
  for (int unit = 0; unit < units; ++unit) cost_before[unit + 1] = cost_before[unit] + unit_costs[unit];

  // From equal counts, one chunk gives a unit to another for as long as that helps.
  std::vector<int> sizes(chunks);
  for (int chunk = 0; chunk < chunks; ++chunk) sizes[chunk] = units * (chunk + 1) / chunks - units * chunk / chunks;
  auto least = unevenness(sizes, cost_before, stages);
  for (bool helped = true; std::exchange(helped, false);) {
    const std::vector<int> start = sizes;
    for (int giver = 0; giver < chunks; ++giver) {
      for (int taker = 0; taker < chunks && start[giver] > 1; ++taker) {
        std::vector<int> tried = start;
        --tried[giver];
        ++tried[taker];
        if (const auto score = unevenness(tried, cost_before, stages); score < least) {
          least = score;
          sizes = std::move(tried);
          helped = true;
        }
      }
    }
  }
  std::vector<int> cuts(chunks - 1);
  std::partial_sum(sizes.begin(), sizes.end() - 1, cuts.begin());
  return cuts;
}

}  // namespace braid::engine
