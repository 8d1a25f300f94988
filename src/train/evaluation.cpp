#include "train/evaluation.h"

#include <fmt/ranges.h>

#include "train/progress.h"

namespace braid::train {
namespace {

std::string summary_of(const Json& metrics) {
  std::vector<std::string> parts;
  for (const char* name : {"loss", "accuracy", "reward"}) {
    if (metrics.contains(name)) parts.push_back(fmt::format("{} {:.4f}", name, metrics[name].get<double>()));
  }
  return fmt::to_string(fmt::join(parts, ", ")) + each_reward(metrics);
}

}  // namespace

EvalResult evaluate_job(const Job& job, Task& task, engine::Session& session, const StepInfo& step_info) {
  EvalResult result{.log_line = task.evaluate(step_info)};
  if (job.samples) {
    GenerationEval::Generated generated =
        job.samples->answer(session, session.engine().limits_for(job.samples->load()), job.rewards.get(), step_info);
    result.samples = std::move(generated.lines);
    result.log_line.update(generated.metrics);
  }
  result.metric = result.log_line.at(job.task().metric.name).get<double>();
  result.summary = summary_of(result.log_line);
  return result;
}

}  // namespace braid::train
