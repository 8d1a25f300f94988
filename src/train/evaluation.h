#pragma once

#include "train/job.h"

namespace braid::train {

struct EvalResult {
  double metric = 0;          // the one that the task's row in the table names
  std::string summary;        // for the user, as in "loss 0.6931, accuracy 0.5000"
  Json log_line;              // all the metrics, for eval.jsonl
  std::vector<Json> samples;  // the generated completions, for samples.jsonl
};

// Evaluates the current weights by the task's loss and, if the job asks for it, by generating. Every rank calls this.
EvalResult evaluate_job(const Job& job, Task& task, engine::Session& session, const StepInfo& step_info);

}  // namespace braid::train
