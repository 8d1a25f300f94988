#pragma once

#include <cstdint>
#include <optional>

namespace braid::train {

// How the learning rate falls after its warm-up. The first four are those of transformers' Trainer.
enum class Scheduler {
  linear,
  cosine,
  constant,
  inverse_sqrt,
  deepspeed_warmup,
  deepspeed_warmup_decay,
  deepspeed_warmup_cosine,
};

// The parameters of DeepSpeed's schedulers, under its names and with its defaults.
struct DeepSpeedSchedule {
  bool warms_up_linearly = false;  // otherwise logarithmically
  double warmup_min_lr = 0;
  double warmup_min_ratio = 0;
  double cos_min_ratio = 1e-4;
  std::optional<double> total_num_steps{};
};

struct LearningRateSchedule {
  Scheduler scheduler = Scheduler::linear;
  double peak = 0;
  double warmup_steps = 0;
  int64_t total_steps = 1;
  double min_ratio = 0;  // the share of the peak at which the cosine ends
  DeepSpeedSchedule deepspeed{};

  // Returns the learning rate of a step, counted from 0. As in transformers' Trainer, the first step of a warm-up has a
  // learning rate of 0.
  double at(int64_t step) const;
};

}  // namespace braid::train
