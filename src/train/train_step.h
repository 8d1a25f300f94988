#pragma once

#include "train/progress.h"
#include "train/tasks/task.h"

namespace braid::train {

// Trains on the task's latest batch: forward, backward and the optimizer step. Every rank calls this. It fills in the
// loss, the gradient norm and the ranks' statistics, and takes the step's number and learning rate from `metrics`.
void train_on_batch(engine::Session& session, Task& task, bool applies_dropout, StepMetrics& metrics);

}  // namespace braid::train
