#pragma once

#include "engine/engine.h"

namespace braid::train {

// Some reference log-probs that a task computes before the first step, one for each row of a dataset.
struct ReferenceScoring {
  const data::Dataset& dataset;
  std::span<const std::vector<int64_t>> parts;  // the rows that are scored together
  std::string fingerprint;                      // of everything else that decides which tokens are scored
  std::string description;                      // for the log, such as "training pairs"
  std::function<std::vector<double>()> score;
};

// Returns `cached[name]` if that entry of reference.json is intact and is for the same rows. Otherwise scores the rows,
// and returns a new entry. Its `log_probs` has the results.
Json cached_reference(const engine::Engine& engine, const ReferenceScoring& scoring, const Json& cached,
                      const std::string& name);

}  // namespace braid::train
