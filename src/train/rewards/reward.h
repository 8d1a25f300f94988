#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/json.h"

namespace braid::train {

// One completion, with the prompt and dataset row that it answers.
struct Completion {
  std::string origin;
  Json row;
  Json prompt;
  std::string reference;
  std::string text;
  std::vector<int32_t> tokens;
  // These two are set only if the completion is an episode. `messages` are those of the assistant and its tools.
  // `episode` is its index among this rank's episodes, by which the tools' process finds its environment.
  Json messages{};
  int64_t episode = 0;
};

struct StepInfo {
  int64_t step = 0;  // steps done
  int64_t steps = 0;
  double epoch = 0;
  std::function<bool()> should_stop = [] { return false; };
};

class RewardFailed : public RunError {
 public:
  using RunError::RunError;
};

struct RewardScores {
  std::vector<std::optional<double>> values;  // none where the reward does not apply
  // What a reward function has logged, by name: columns with a value for each completion, and any number of metrics.
  Json columns = Json::object();
  Json metrics = Json::object();
};

class Reward {
 public:
  virtual ~Reward() = default;

  // The message of a RewardFailed that this throws starts with the row's origin.
  virtual RewardScores grade(std::span<const Completion> completions, const StepInfo& step_info) = 0;
  // Whether this reward applies to a row with the given reference answer.
  virtual bool applies_to(std::string_view /*reference*/) const { return true; }
};

}  // namespace braid::train
