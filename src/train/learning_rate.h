#pragma once

#include "config/options.h"

namespace braid::train {

// Returns the learning rate of a step, counted from 0. As in transformers' Trainer, the first step of a warm-up has a
// learning rate of 0.
double learning_rate(const config::Options& resolved, int64_t step, int64_t total_steps);

// Returns one message for each error in lr_scheduler_kwargs.
std::vector<std::string> schedule_problems(const config::Options& options);

}  // namespace braid::train
