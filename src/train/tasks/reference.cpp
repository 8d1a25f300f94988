#include "train/tasks/reference.h"

#include <chrono>
#include <cmath>

#include "base/hash.h"
#include "base/log.h"
#include "inference/generate/request.h"

namespace braid::train {

Json cached_reference(const engine::Engine& engine, const ReferenceScoring& scoring, const Json& cached,
                      const std::string& name) {
  // The checksum covers the log-probs and their inputs, so one comparison detects both corruption and changed rows.
  const auto checksum = [&](const Json& log_probs) {
    Hash hash;
    hash.add(scoring.fingerprint).add(name_of(engine.strategy.precision)).add(to_line(log_probs));
    for (const std::vector<int64_t>& rows : scoring.parts) hash.add_numbers(std::span(rows));
    return hash.hex();
  };
  if (cached.contains(name) && cached[name].contains("log_probs")) {
    const Json& entry = cached[name];
    if (entry.value("checksum", Json()) == checksum(entry["log_probs"])) return entry;
  }

  const auto start = std::chrono::steady_clock::now();
  const std::vector<double> log_probs = scoring.score();
  const double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  const auto bad = std::ranges::find_if_not(log_probs, [](double sum) { return std::isfinite(sum); });
  if (bad != log_probs.end())
    throw RunError("{}: {}", scoring.dataset.origin(bad - log_probs.begin()), inference::kNotFinite);
  if (!scoring.parts.empty())
    log::note("Scored the {} on the starting weights in {}.", scoring.description, log::duration(seconds));
  return {{"seconds", seconds}, {"checksum", checksum(log_probs)}, {"log_probs", log_probs}};
}

}  // namespace braid::train
