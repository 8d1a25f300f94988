#pragma once

#include "train/tasks/rollout.h"

namespace braid::train {

// Group-relative policy optimisation. Each rollout serves num_iterations steps.
class Grpo final : public Task {
 public:
  using Task::Task;

  StepBatch step_batch(const StepInfo& step_info) override;
  StepLoss train_on_batch(double loss_scale, const std::function<void(nn::Objective&)>& run) override;

  Json unfinished_work(int64_t steps_done) const override;
  void resume(const Json& unfinished) override;

 private:
  Rollout rollout_;
  bool is_first_step_ = true;  // whether this is the first step on the current rollout
};

}  // namespace braid::train
