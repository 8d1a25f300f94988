#pragma once

#include "engine/engine.h"
#include "train/tasks/loss_sum.h"

namespace braid::train {

struct Evaluation {
  SourceLosses by_source;
  LossSum total{};
  std::vector<LossSum> rows{};

  Json to_json() const;
};

// Every rank calls these, and gets the result for all rows. If one is told to stop, all throw Interrupted.

// Each row's log-prob, and 0 for those in none of the parts. A part's rows are packed together.
std::vector<double> row_log_probs(engine::Engine& engine, const data::Dataset& dataset,
                                  std::span<const std::vector<int64_t>> parts, std::string_view purpose,
                                  const std::function<bool()>& told_to_stop = {});
// All the rows, in parts that fill micro-batches well.
std::vector<std::vector<int64_t>> in_parts(const data::Dataset& dataset, int ranks);

Evaluation evaluate(engine::Engine& engine, const data::Dataset& dataset,
                    const std::function<bool()>& told_to_stop = {});

}  // namespace braid::train
