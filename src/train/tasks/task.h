#pragma once

#include <memory>

#include "data/packing/order.h"
#include "engine/engine.h"
#include "inference/generate/prompt_encoder.h"
#include "model/layers/objective.h"
#include "train/rewards/rewards.h"

namespace braid::train {

// What a run learns from, read and checked.
struct TrainingData {
  config::Options options;  // resolved
  data::Dataset train_rows;
  data::Dataset eval_rows;
  std::optional<inference::PromptEncoder> prompt_encoder;  // if it generates
  std::unique_ptr<Rewards> rewards;

  // With no data, a plan takes every row to be of max_length.
  data::RowProfile step_rows(data::RowCost cost = {}) const;
  std::optional<engine::GenerationLoad> rollout_load() const;
  int64_t steps_per_epoch() const;
  int64_t total_steps() const;
  int64_t steps_in(const config::Interval& interval) const;
};

// One step's work.
struct StepBatch {
  std::vector<Batch> micro_batches;  // this rank's
  int64_t tokens = 0;
  int64_t label_tokens = 0;
  int64_t trained_tokens = 0;       // of the rows that are in micro-batches
  std::vector<Json> completions{};  // some that are worth a look
  bool has_signal = true;           // false if every advantage is zero, so that there is nothing to learn
};

struct StepLoss {
  double value = 0;
  Json figures = Json::object();
};

// What a run trains for. Every rank makes the same calls, and gets the same figures. Steps count from 0.
class Task {
 public:
  // Both must outlive this.
  Task(const TrainingData& training_data, engine::Engine& engine);
  virtual ~Task() = default;

  // While the engine still has the starting weights. Takes what an earlier start returned, or null.
  virtual Json score_reference(const Json& /*cached*/) { return nullptr; }

  // It may throw Interrupted or RewardFailed, and has then changed nothing.
  virtual StepBatch step_batch(const StepInfo& step_info) = 0;
  // Of the latest lesson. `run` takes its micro-batches through the model. It may be tried again.
  virtual StepLoss learn(double loss_scale, const std::function<void(nn::Objective&)>& run) = 0;
  // The figures that need no generation.
  virtual Json evaluate(const StepInfo& /*occasion*/) { return Json::object(); }

  // What the next step needs of earlier ones, beside the weights. Null as a rule.
  virtual Json unfinished_work(int64_t /*steps_done*/) const { return nullptr; }
  virtual void resume(const Json& /*unfinished*/) {}

 protected:
  std::vector<int64_t> rows_of(int64_t batch) { return training_data_.train_rows.rows_of(order_.rows_of(batch)); }
  StepBatch step_batch_on(const data::Dataset& dataset, const std::vector<int64_t>& rows) const;

  const TrainingData& training_data_;
  const config::Options& options_;
  engine::Engine& engine_;

 private:
  data::Order order_;
};

std::unique_ptr<Task> make_task(const TrainingData& training_data, engine::Engine& engine);

}  // namespace braid::train
