#pragma once

#include "train/tasks/task.h"

namespace braid::train {

// Supervised fine-tuning.
class Sft final : public Task {
 public:
  using Task::Task;

  StepBatch step_batch(const StepInfo& step_info) override;
  StepLoss train_on_batch(double loss_scale, const std::function<void(nn::Objective&)>& run) override;
  Json evaluate(const StepInfo& step_info) override;

 private:
  int64_t labels_ = 0;
};

}  // namespace braid::train
