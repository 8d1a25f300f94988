#include "train/tasks/task.h"

#include <cmath>

#include "train/tasks/dpo.h"
#include "train/tasks/grpo.h"
#include "train/tasks/sft.h"

namespace braid {

RowProfile Material::step_rows(RowCost cost) const {
  const int64_t batch_size = *options.global_batch_size;
  const int64_t sides = options.task == "dpo" ? 2 : 1;
  RowProfile rows = train_rows.size() > 0
                        ? RowProfile(train_rows, batch_size, cost)
                        : RowProfile(sides * options.max_length.value_or(Options::kUsualLength), batch_size, cost);
  rows.sharers = sides;
  return options.task == "grpo" ? rows.with_completions(*options.num_generations, *options.max_completion_length)
                                : rows;
}

std::optional<GenerationLoad> Material::rollout_load() const {
  if (options.task != "grpo") return std::nullopt;
  const RowProfile rows = step_rows();
  return GenerationLoad{rows.rows() / rows.sharers, rows.sharers, rows.longest[0] - *options.max_completion_length,
                        *options.max_completion_length};
}

int64_t Material::steps_per_epoch() const {
  return std::max<int64_t>(1, ceil_div(train_rows.groups(), *options.global_batch_size)) *
         options.num_iterations.value_or(1);
}

int64_t Material::total_steps() const {
  return options.max_steps.value_or(std::ceil(options.num_train_epochs * steps_per_epoch()));
}

int64_t Material::steps_in(const Interval& interval) const {
  if (interval.each_epoch) return steps_per_epoch();
  return interval.share > 0 ? std::ceil(interval.share * total_steps()) : interval.steps;
}

Task::Task(const Material& material, Engine& engine)
    : material_(material),
      options_(material.options),
      engine_(engine),
      order_(material.train_rows.groups(), *options_.global_batch_size, options_.shuffle, RandomKey(options_.seed)) {}

Lesson Task::lesson_on(const Dataset& dataset, const std::vector<int64_t>& rows) const {
  Lesson lesson{engine_.share_of(dataset, rows)};
  for (const int64_t row : rows) {
    lesson.tokens += std::ssize(dataset[row].tokens);
    lesson.label_tokens += dataset[row].label_count();
  }
  lesson.trained_tokens = lesson.tokens;
  return lesson;
}

std::unique_ptr<Task> make_task(const Material& material, Engine& engine) {
  if (material.options.task == "dpo") return std::make_unique<Dpo>(material, engine);
  if (material.options.task == "grpo") return std::make_unique<Grpo>(material, engine);
  return std::make_unique<Sft>(material, engine);
}

}  // namespace braid
