#include "train/tasks/sft.h"

#include "backend/comm/messages.h"
#include "train/tasks/evaluate.h"

namespace braid {

Lesson Sft::lesson(const Occasion& occasion) {
  Lesson lesson = lesson_on(material_.train_rows, rows_of(occasion.step));
  labels_ = lesson.label_tokens;
  return lesson;
}

StepLoss Sft::learn(double loss_scale, const std::function<void(Objective&)>& run) {
  NextTokenLoss objective(labels_, loss_scale);
  run(objective);
  StepLoss loss{sum_over_ranks(engine_.world.everyone(), {objective.loss()})[0]};
  SourceLosses by_source(material_.train_rows);
  for (const auto& [row, sum] : objective.sample_sums()) by_source.add(row, {sum.loss, sum.labels});
  by_source.join(engine_.world.everyone());
  by_source.add_to(loss.figures);
  return loss;
}

Json Sft::evaluate(const Occasion& occasion) {
  return braid::evaluate(engine_, material_.eval_rows, occasion.told_to_stop).to_json();
}

}  // namespace braid
