#pragma once

#include <memory>

#include "config/options.h"
#include "data/dataset.h"
#include "train/rewards/reward.h"

namespace braid::train {

// Refuses names and weights that are wrong, and starts nothing.
void check_reward_options(const config::Options& options);

// The options' rewards, with their weights.
class Rewards {
 public:
  // `prompts` are all the rows that they will be asked about.
  Rewards(const config::Options& options, std::span<const data::Dataset* const> prompts);

  // Has `verdicts`, an object for each attempt: `reward` is the weighted sum, or null if none applies, `rewards` has
  // each by name, and `logged` what functions have added. And `metrics`, the figures that they have logged.
  Json grade(std::span<const Completion> completions, const StepInfo& step_info);

  // 0 if all are built in.
  double timeout_seconds() const { return timeout_seconds_; }

 private:
  struct Entry {
    std::string given;
    std::string name;
    double weight;
    std::unique_ptr<Reward> reward;
  };

  void check_references(const data::Dataset& prompts) const;

  std::vector<Entry> entries_;
  double timeout_seconds_ = 0;
};

}  // namespace braid::train
