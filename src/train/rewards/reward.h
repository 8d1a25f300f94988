#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/json.h"

namespace braid::train {

// One completion, and what it answers.
struct Completion {
  std::string origin;
  Json row;
  Json prompt;
  std::string reference;
  std::string text;
  std::vector<int32_t> tokens;
};

struct StepInfo {
  int64_t step = 0;  // steps done
  int64_t steps = 0;
  double epoch = 0;
  std::function<bool()> told_to_stop = [] { return false; };
};

// Work was given up for a stop signal, and has changed nothing.
struct Interrupted : std::exception {};

class RewardFailed : public RunError {
 public:
  using RunError::RunError;
};

struct RewardScores {
  std::vector<std::optional<double>> values;  // none where the reward does not apply
  // What a function has logged, by name: a value for each attempt, and any number of figures.
  Json columns = Json::object();
  Json metrics = Json::object();
};

class Reward {
 public:
  virtual ~Reward() = default;

  // A RewardFailed starts with the row.
  virtual RewardScores grade(std::span<const Completion> completions, const StepInfo& step_info) = 0;
  // Whether it applies to a row with that answer.
  virtual bool takes(std::string_view /*reference*/) const { return true; }
};

}  // namespace braid::train
