#pragma once

#include "config/options.h"

namespace braid::train {

// The rate of a step, counted from 0, as transformers' Trainer has it: a warm-up's first update has rate 0.
double learning_rate(const config::Options& resolved, int64_t step, int64_t total_steps);

// What is wrong with lr_scheduler_kwargs.
std::vector<std::string> schedule_problems(const config::Options& options);

}  // namespace braid::train
