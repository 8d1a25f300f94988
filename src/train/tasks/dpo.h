#pragma once

#include "train/tasks/task.h"

namespace braid::train {

// Direct preference optimisation. Of each two rows, the first is the chosen one. The reference is scored before the
// first step, so no second copy of the weights is ever held.
class Dpo final : public Task {
 public:
  using Task::Task;

  Json score_reference(const Json& cached) override;
  StepBatch step_batch(const StepInfo& step_info) override;
  StepLoss learn(double loss_scale, const std::function<void(nn::Objective&)>& run) override;
  Json evaluate(const StepInfo& step_info) override;

 private:
  Json reference_of(const data::Dataset& dataset, std::span<const std::vector<int64_t>> parts, const Json& cached);

  // Each row's log-prob.
  std::vector<double> train_reference_;
  std::vector<double> eval_reference_;
  std::vector<int64_t> rows_;
};

}  // namespace braid::train
