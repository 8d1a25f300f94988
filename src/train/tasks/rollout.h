#pragma once

#include "inference/generate/questions.h"
#include "train/tasks/advantages.h"
#include "train/tasks/task.h"

namespace braid::train {

struct RolloutConfig {
  int64_t group_size = 1;  // completions for each prompt
  int64_t max_completion_length = 1;
  double temperature = 1;
  RewardScale reward_scale = RewardScale::group;
  bool masks_truncated = false;  // leave completions that did not end by themselves out of the loss
  bool has_reference = false;    // the loss has a KL term, so even a completion with no advantage is trained
};

// The completions of one batch of prompts, and everything that training on them needs. Every rank has a full copy.
struct Rollout {
  // Generates completions and computes their rewards. Each completion depends only on the weights, the seed, the step,
  // its prompt and its index in the group.
  static Rollout make(const RolloutConfig& config, const TrainingData& training_data, engine::Session& session,
                      std::vector<int64_t> prompts, const StepInfo& step_info);

  // What a checkpoint keeps between two steps on one rollout.
  Json to_json() const;
  static Rollout from_json(const RolloutConfig& config, const TrainingData& training_data, const Json& saved);

  std::vector<int64_t> prompts;  // rows of the training data
  std::vector<inference::GeneratedText> answers;
  std::vector<double> advantages;
  Json metrics;
  std::vector<Json> examples;

  // These are derived from the fields above.
  data::Dataset rows;
  std::vector<int64_t> counted;  // the rows that the loss is over
  std::vector<int64_t> trained;  // the counted rows, minus those whose loss terms are all 0

  // Token log-probs of the trained rows.
  engine::TokenLogProbs old_log_probs;  // under the policy that generated them, recorded in the first step
  engine::TokenLogProbs reference_log_probs;

 private:
  void build_rows(const RolloutConfig& config, const TrainingData& training_data);
};

}  // namespace braid::train
