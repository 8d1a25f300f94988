#pragma once

#include <memory>

#include "config/tasks.h"
#include "data/packing/batch_sampler.h"
#include "engine/engine.h"
#include "inference/generate/prompt_encoder.h"
#include "model/layers/objective.h"
#include "train/rewards/rewards.h"

namespace braid::train {

// A run's datasets and rewards, and how its steps go through them. What it refers to must outlive the task.
struct TrainingData {
  const data::Dataset& train_rows;
  const data::Dataset& eval_rows;
  int64_t batch_size = 1;  // in groups of rows
  bool shuffle = true;
  int64_t seed = 0;
  int64_t steps_per_epoch = 1;
  int64_t total_steps = 1;
  int64_t max_length = 0;

  // These are set only if the run generates text.
  const inference::PromptEncoder* prompt_encoder = nullptr;
  Rewards* rewards = nullptr;
  std::optional<engine::GenerationLoad> rollout_load{};
};

// One step's work.
struct StepBatch {
  std::vector<Batch> micro_batches;  // this rank's
  int64_t tokens = 0;
  int64_t label_tokens = 0;
  int64_t trained_tokens = 0;       // tokens of the rows that are in any rank's micro-batches
  std::vector<Json> completions{};  // example completions, for the log
  bool has_signal = true;           // false if every advantage is zero, so that there is nothing to learn
};

struct StepLoss {
  double value = 0;
  Json metrics = Json::object();
};

// A training method. Every rank makes the same calls and gets the same metrics. Steps count from 0.
class Task {
 public:
  // The engine must outlive the task.
  Task(const TrainingData& training_data, engine::Engine& engine);
  virtual ~Task() = default;

  // Computes the reference log-probs, while the engine still has the starting weights. `cached` is what an earlier
  // start returned, or null.
  virtual Json score_reference(const Json& /*cached*/) { return nullptr; }

  // Builds the step's batch. If it throws Interrupted or RewardFailed, it has changed nothing.
  virtual StepBatch step_batch(const StepInfo& step_info) = 0;
  // Trains on the latest step_batch() and returns its loss. `run` executes the step with the given objective. This may
  // be called again for the same batch, after an fp16 overflow.
  virtual StepLoss train_on_batch(double loss_scale, const std::function<void(nn::Objective&)>& run) = 0;
  // Returns the evaluation metrics that need no generation.
  virtual Json evaluate(const StepInfo& /*step_info*/) { return Json::object(); }

  // Returns the state that the next step needs from earlier ones, apart from the weights. It is usually null.
  virtual Json unfinished_work(int64_t /*steps_done*/) const { return nullptr; }
  virtual void resume(const Json& /*unfinished*/) {}

 protected:
  std::vector<int64_t> rows_of(int64_t batch) { return training_data_.train_rows.rows_of(order_.rows_of(batch)); }
  StepBatch step_batch_on(const data::Dataset& dataset, const std::vector<int64_t>& rows) const;

  const TrainingData training_data_;
  engine::Engine& engine_;

 private:
  data::BatchSampler order_;
};

// Makes the task that the options name. They must have the task's defaults filled in.
std::unique_ptr<Task> make_task(const config::Options& options, const TrainingData& training_data,
                                engine::Engine& engine);

}  // namespace braid::train
