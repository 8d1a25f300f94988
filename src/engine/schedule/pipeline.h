#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace braid::engine {

// One micro-batch's forward or backward through one chunk of units.
struct PipelineAction {
  int chunk = 0;
  int micro_batch = 0;
  bool backward = false;
  int ends_at = 0;  // the end time in an ideal pipeline, where a forward takes 1 and a backward 2
};

// Returns each stage's actions in order: 1F1B, interleaved if a stage has several chunks. With one stage, that is each
// micro-batch's forward and then its backward.
std::vector<std::vector<PipelineAction>> timetable(int stages, int chunks, int micro_batches, bool with_backward);

// Returns the Strategy::cuts that best balance the stages' costs, with ties broken by the chunks'. No chunk is empty.
std::vector<int> cut_by_cost(std::span<const int64_t> unit_costs, int stages, int chunks);

}  // namespace braid::engine
