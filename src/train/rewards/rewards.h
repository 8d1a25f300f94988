#pragma once

#include <memory>

#include "data/dataset.h"
#include "train/rewards/toolbox.h"

namespace braid::train {

struct RewardConfig {
  std::vector<std::string> rewards{};  // as the `reward` option spells them
  std::vector<double> weights{};       // one for each reward
  std::optional<double> timeout_seconds{};
  bool has_environment = false;
};

// Rejects invalid reward names. Starts no subprocess.
void check_rewards(const RewardConfig& config);

// The rewards that the config names, with their weights.
class Rewards {
 public:
  // `prompts` has every row that the rewards will be asked to grade. `toolbox`, if the run has tools, must outlive
  // this.
  Rewards(const RewardConfig& config, std::span<const data::Dataset* const> prompts, Toolbox* toolbox = nullptr);

  // Returns an object with two fields. `verdicts` has an object for each completion: `reward` is the weighted sum, or
  // null if no reward applies, `rewards` has each reward by name, and `logged` has the columns that reward functions
  // added. `metrics` has the metrics that they logged.
  Json grade(std::span<const Completion> completions, const StepInfo& step_info);

  // How long the user's code may hold up a step. 0 if all the rewards are built in, and there are no tools.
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

// The Python API passes a callable as the reward python:NAME, which is the function NAME in this temporary file. So the
// option's value stays the same when the run resumes. Returns "" outside that API.
std::string file_of_python_callables();

}  // namespace braid::train
