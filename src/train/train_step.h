#pragma once

#include "train/learning_rate.h"
#include "train/loss_scale.h"
#include "train/progress.h"
#include "train/tasks/task.h"

namespace braid::train {

// AdamW's settings, and gradient clipping.
struct OptimizerConfig {
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0;
  double max_grad_norm = 1;  // 0 for no clipping
  bool decays_norms_and_biases = false;
};

struct TrainStepConfig {
  OptimizerConfig optimizer{};
  LearningRateSchedule schedule{};
  int64_t seed = 42;  // for dropout and stochastic rounding
  bool applies_dropout = false;
  double moe_bias_update_rate = 0;
};

// One optimizer step on a task's batch: forward, backward and the update. Every rank makes the same calls.
struct TrainStep {
  engine::Engine& engine;
  Task& task;
  const TrainStepConfig& config;
  int64_t step = 0;     // steps done
  int64_t updates = 0;  // steps whose optimizer update was not skipped
  // Waits until no save is still copying the weights or the optimizer state.
  std::function<void()> wait_for_save;
  std::shared_ptr<engine::Trace> trace{};

  // Trains on the task's latest batch. Under fp16, it also adjusts `loss_scale`, unless the update is skipped.
  StepMetrics run(const StepBatch& batch, LossScale& loss_scale) const;

 private:
  engine::AdamW optimizer(double learning_rate, double loss_scale) const;
  void attempt(const StepBatch& batch, double loss_scale, StepMetrics& metrics) const;
};

}  // namespace braid::train
