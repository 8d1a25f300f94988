#pragma once

#include "train/learning_rate.h"
#include "train/tasks/generation_eval.h"

// Makes the configs of training's parts from the flat options.
namespace braid::train {

// Returns one message for each error in lr_scheduler_kwargs.
std::vector<std::string> schedule_problems(const config::Options& options);

// The options must be resolved.
LearningRateSchedule learning_rate_schedule(const config::Options& options, int64_t total_steps);
engine::OptimizerConfig optimizer_config(const config::Options& options);

RewardConfig reward_config(const config::Options& options);
// Starts the tools, or returns null if the options name none. `prompts` are the rows that episodes will start from.
std::unique_ptr<Agent> start_agent(const config::Options& options, const model::ModelSource& source, std::time_t now,
                                   const data::Dataset& prompts);
GenerationEvalConfig generation_eval_config(const config::Options& options);

// Returns the file that the `trace` option asks for, or an empty path if it is off.
Path trace_path(const config::Options& options, const Path& output_dir);

}  // namespace braid::train
