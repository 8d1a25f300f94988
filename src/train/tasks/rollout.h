#pragma once

#include "data/formats/row.h"
#include "inference/generate/questions.h"
#include "train/tasks/advantages.h"
#include "train/tasks/answers.h"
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
  // For each episode, the sequences that its sampled tokens are the labels of. Empty if the model has no tools.
  std::vector<std::vector<data::LabelledTokens>> sequences;
  std::vector<double> advantages;
  Json metrics;
  std::vector<Json> examples;

  // These are derived from the fields above.
  data::Dataset rows;
  int64_t tokens = 0;                // of all the sequences
  int64_t rows_per_answer = 1;       // an episode with fewer sequences has filler rows, which are never trained
  std::vector<int64_t> first_token;  // for each row, the place of its first label among its answer's tokens
  std::vector<int64_t> counted;      // the answers that the loss is over
  std::vector<int64_t> trained;      // their rows, minus those whose loss terms are all 0

  int64_t answer_of(int64_t row) const { return row / rows_per_answer; }

  // Token log-probs of the trained rows.
  engine::TokenLogProbs old_log_probs;  // under the policy that generated them, recorded in the first step
  engine::TokenLogProbs reference_log_probs;

 private:
  RewardResults generate(const RolloutConfig& config, const TrainingData& training_data, engine::Session& session,
                         const StepInfo& step_info);
  void build_rows(const RolloutConfig& config, const TrainingData& training_data);
};

}  // namespace braid::train
