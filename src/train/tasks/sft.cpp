// Supervised fine-tuning: the mean cross-entropy of a step's labels.

#include "backend/comm/messages.h"
#include "train/tasks/evaluate.h"
#include "train/tasks/task.h"

namespace braid::train {
namespace {

class Sft final : public Task {
 public:
  using Task::Task;

  StepBatch step_batch(const StepInfo& step_info) override {
    StepBatch step_batch = step_batch_on(training_data_.train_rows, rows_of(step_info.step));
    labels_ = step_batch.label_tokens;
    return step_batch;
  }

  StepLoss train_on_batch(double loss_scale, const std::function<void(nn::Objective&)>& run) override {
    nn::NextTokenLoss objective(labels_, loss_scale);
    run(objective);
    StepLoss loss{comm::sum_over_ranks(engine_.world.everyone(), {objective.loss()})[0]};
    SourceLosses by_source(training_data_.train_rows);
    for (const auto& [row, sum] : objective.sample_sums()) by_source.add(row, {sum.loss, sum.labels});
    by_source.all_reduce(engine_.world.everyone());
    by_source.add_to(loss.metrics);
    return loss;
  }

  Json evaluate(const StepInfo& step_info) override {
    return train::evaluate(engine_, training_data_.eval_rows, step_info.should_stop).to_json();
  }

 private:
  int64_t labels_ = 0;
};

}  // namespace

std::unique_ptr<Task> make_sft(const config::Options& /*options*/, const TrainingData& training_data,
                               engine::Engine& engine) {
  return std::make_unique<Sft>(training_data, engine);
}

}  // namespace braid::train
