#include "train/tasks/task.h"

#include <cmath>

#include "train/tasks/dpo.h"
#include "train/tasks/grpo.h"
#include "train/tasks/sft.h"

namespace braid::train {

data::RowProfile TrainingData::step_rows(data::RowCost cost) const {
  const int64_t batch_size = *options.global_batch_size;
  const int64_t sides = options.task == "dpo" ? 2 : 1;
  data::RowProfile rows =
      train_rows.size() > 0 ? data::RowProfile(train_rows, batch_size, cost)
                            : data::RowProfile(sides * options.max_length.value_or(config::Options::kFallbackMaxLength),
                                               batch_size, cost);
  rows.rows_per_prompt = sides;
  return options.task == "grpo" ? rows.with_completions(*options.num_generations, *options.max_completion_length)
                                : rows;
}

std::optional<engine::GenerationLoad> TrainingData::rollout_load() const {
  if (options.task != "grpo") return std::nullopt;
  const data::RowProfile rows = step_rows();
  return engine::GenerationLoad{.prompts = rows.rows() / rows.rows_per_prompt,
                                .answers_each = rows.rows_per_prompt,
                                .longest_prompt = rows.longest[0] - *options.max_completion_length,
                                .answer_tokens = *options.max_completion_length};
}

int64_t TrainingData::steps_per_epoch() const {
  return std::max<int64_t>(1, ceil_div(train_rows.groups(), *options.global_batch_size)) *
         options.num_iterations.value_or(1);
}

int64_t TrainingData::total_steps() const {
  return options.max_steps.value_or(std::ceil(options.num_train_epochs * steps_per_epoch()));
}

int64_t TrainingData::steps_in(const config::Interval& interval) const {
  if (interval.each_epoch) return steps_per_epoch();
  return interval.share > 0 ? std::ceil(interval.share * total_steps()) : interval.steps;
}

Task::Task(const TrainingData& training_data, engine::Engine& engine)
    : training_data_(training_data),
      options_(training_data.options),
      engine_(engine),
      order_(training_data.train_rows.groups(), *options_.global_batch_size, options_.shuffle,
             RandomKey(options_.seed)) {}

StepBatch Task::step_batch_on(const data::Dataset& dataset, const std::vector<int64_t>& rows) const {
  StepBatch step_batch{engine_.share_of(dataset, rows)};
  for (const int64_t row : rows) {
    step_batch.tokens += std::ssize(dataset[row].tokens);
    step_batch.label_tokens += dataset[row].label_count();
  }
  step_batch.trained_tokens = step_batch.tokens;
  return step_batch;
}

std::unique_ptr<Task> make_task(const TrainingData& training_data, engine::Engine& engine) {
  if (training_data.options.task == "dpo") return std::make_unique<Dpo>(training_data, engine);
  if (training_data.options.task == "grpo") return std::make_unique<Grpo>(training_data, engine);
  return std::make_unique<Sft>(training_data, engine);
}

}  // namespace braid::train
