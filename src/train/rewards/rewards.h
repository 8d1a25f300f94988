#pragma once

#include <memory>

#include "config/options.h"
#include "data/dataset.h"
#include "train/rewards/reward.h"

namespace braid::train {

// Rejects invalid reward names and weights. Starts no subprocess.
void check_reward_options(const config::Options& options);

// The rewards that the options name, with their weights.
class Rewards {
 public:
  // `prompts` has every row that the rewards will be asked to grade.
  Rewards(const config::Options& options, std::span<const data::Dataset* const> prompts);

  // Returns an object with two fields. `verdicts` has an object for each completion: `reward` is the weighted sum, or
  // null if no reward applies, `rewards` has each reward by name, and `logged` has the columns that reward functions
  // added. `metrics` has the metrics that they logged.
  Json grade(std::span<const Completion> completions, const StepInfo& step_info);

  // 0 if all the rewards are built in.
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
