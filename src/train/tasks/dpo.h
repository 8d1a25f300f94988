#pragma once

#include "train/tasks/task.h"

namespace braid::train {

// Direct preference optimisation. Rows come in pairs, with the chosen one first. The reference log-probs are computed
// before the first step, so no second copy of the weights is ever held.
class Dpo final : public Task {
 public:
  using Task::Task;

  Json score_reference(const Json& cached) override;
  StepBatch step_batch(const StepInfo& step_info) override;
  StepLoss train_on_batch(double loss_scale, const std::function<void(nn::Objective&)>& run) override;
  Json evaluate(const StepInfo& step_info) override;

 private:
  Json reference_of(const data::Dataset& dataset, std::span<const std::vector<int64_t>> parts, const Json& cached);

  // Each row's log-prob under the reference model.
  std::vector<double> train_reference_;
  std::vector<double> eval_reference_;
  std::vector<int64_t> rows_;
};

}  // namespace braid::train
