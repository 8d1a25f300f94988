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
    rows_ = rows_of(step_info.step);
    StepBatch step_batch = StepBatch::of(training_data_.train_rows, rows_);
    labels_ = step_batch.label_tokens;
    return step_batch;
  }

  void forward_backward(const engine::BackwardOptions& options) override {
    objective_ = nn::NextTokenLoss(labels_, session_.loss_scale());
    session_.forward_backward(training_data_.train_rows, rows_, objective_, options);
  }

  StepLoss step_loss() override {
    const nn::NextTokenLoss objective = std::move(objective_);
    StepLoss loss{comm::sum_over_ranks(session_.everyone(), {objective.loss()})[0]};
    SourceLosses by_source(training_data_.train_rows);
    for (const auto& [row, sum] : objective.sample_sums()) by_source.add(row, {sum.loss, sum.labels});
    by_source.all_reduce(session_.everyone());
    by_source.add_to(loss.metrics);
    return loss;
  }

  Json evaluate(const StepInfo& step_info) override {
    return train::evaluate(session_, training_data_.eval_rows, step_info.should_stop).to_json();
  }

 private:
  std::vector<int64_t> rows_;
  int64_t labels_ = 0;
  nn::NextTokenLoss objective_{1};
};

}  // namespace

std::unique_ptr<Task> make_sft(const config::Options& /*options*/, const TrainingData& training_data,
                               engine::Session& session) {
  return std::make_unique<Sft>(training_data, session);
}

}  // namespace braid::train
