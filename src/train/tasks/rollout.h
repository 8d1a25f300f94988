#pragma once

#include "inference/generate/questions.h"
#include "train/tasks/scores.h"
#include "train/tasks/task.h"

namespace braid::train {

// The completions of one batch of prompts, and all that its steps need of them. Every rank has all of it.
struct Rollout {
  // Generates and grades. Each completion is a function of the weights, the seed, the step, its prompt and its number.
  static Rollout make(const TrainingData& training_data, engine::Engine& engine, std::vector<int64_t> prompts,
                      const StepInfo& step_info);

  // What a checkpoint keeps between two steps on one rollout.
  Json to_json() const;
  static Rollout from_json(const TrainingData& training_data, const Json& saved);

  std::vector<int64_t> prompts;  // rows of the training data
  std::vector<inference::WholeAnswer> answers;
  std::vector<double> advantages;
  Json figures;
  std::vector<Json> examples;

  // These follow from the above.
  data::Dataset rows;
  std::vector<int64_t> counted;  // those that the loss is over
  std::vector<int64_t> trained;  // less those whose terms are all 0

  // Of the trained rows:
  Scores first_scores;  // by the weights that generated them, as their first step has found
  Scores reference_scores;

 private:
  void lay_out(const TrainingData& training_data);
};

}  // namespace braid::train
