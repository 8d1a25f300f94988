#include "train/learning_rate.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace braid::train {
namespace {

double half_cosine(double progress, double floor) {
  return floor + (1 - floor) * (1 + std::cos(std::numbers::pi * progress)) / 2;
}

// The multiplier of the peak learning rate, under the schedulers of transformers' Trainer.
double transformers_lr_factor(const LearningRateSchedule& schedule, double step) {
  const double warmup = schedule.warmup_steps;
  if (step < warmup) return step / warmup;
  const double progress = (step - warmup) / std::max(1.0, static_cast<double>(schedule.total_steps) - warmup);
  if (schedule.scheduler == Scheduler::linear) return 1 - progress;
  if (schedule.scheduler == Scheduler::cosine) return half_cosine(progress, schedule.min_ratio);
  if (schedule.scheduler == Scheduler::inverse_sqrt) {
    const double timescale = warmup > 0 ? warmup : 10000;
    return 1 / std::sqrt((step - warmup + timescale) / timescale);
  }
  return 1;
}

// DeepSpeed's schedulers start counting after the first update, and warm up for at least two more.
double deepspeed_learning_rate(const LearningRateSchedule& schedule, double step) {
  const DeepSpeedSchedule& params = schedule.deepspeed;
  if (step == 0) return params.warmup_min_lr;
  const double count = step - 1;
  const double warmup = std::max(2.0, schedule.warmup_steps);
  const double total = params.total_num_steps.value_or(static_cast<double>(schedule.total_steps));
  const double decay_steps = std::max(1.0, total - warmup);
  double factor = 1;
  if (count < warmup) {
    const double progress = params.warms_up_linearly ? count / warmup : std::log(count + 1) / std::log(warmup);
    factor = params.warmup_min_ratio + (1 - params.warmup_min_ratio) * progress;
  } else if (schedule.scheduler == Scheduler::deepspeed_warmup_decay) {
    factor = std::max(0.0, (total - count) / decay_steps);
  } else if (schedule.scheduler == Scheduler::deepspeed_warmup_cosine) {
    factor = half_cosine(std::min(1.0, (step - warmup) / decay_steps), params.cos_min_ratio);
  }
  return params.warmup_min_lr + (schedule.peak - params.warmup_min_lr) * factor;
}

}  // namespace

double LearningRateSchedule::at(int64_t step) const {
  if (scheduler >= Scheduler::deepspeed_warmup) return deepspeed_learning_rate(*this, static_cast<double>(step));
  return peak * transformers_lr_factor(*this, static_cast<double>(step));
}

}  // namespace braid::train
