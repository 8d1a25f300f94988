#include "train/tasks/task.h"

#include <map>

namespace braid::train {

// Each task's file defines its maker, which is the only place where that task reads the options.
using TaskMaker = std::unique_ptr<Task>(const config::Options&, const TrainingData&, engine::Session&);
#define BRAID_TASK(task, ...) TaskMaker make_##task;
#include "config/task_table.def"
#undef BRAID_TASK

Task::Task(const TrainingData& training_data, engine::Session& session)
    : training_data_(training_data),
      session_(session),
      order_(training_data.train_rows.groups(), training_data.batch_size, training_data.shuffle,
             RandomKey(training_data.seed)) {}

StepBatch StepBatch::of(const data::Dataset& dataset, const std::vector<int64_t>& rows) {
  StepBatch step_batch;
  for (const int64_t row : rows) {
    step_batch.tokens += std::ssize(dataset[row].tokens);
    step_batch.label_tokens += dataset[row].label_count();
  }
  return step_batch;
}

std::unique_ptr<Task> make_task(const config::Options& options, const TrainingData& training_data,
                                engine::Session& session) {
  const std::map<std::string_view, TaskMaker*> makers{
#define BRAID_TASK(task, ...) {#task, make_##task},
#include "config/task_table.def"
#undef BRAID_TASK
  };
  return makers.at(config::task_of(options).name)(options, training_data, session);
}

}  // namespace braid::train
