#include "train/learning_rate.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace braid {
namespace {

double factor(const std::string& type, double step, double warmup, double total) {
  if (step < warmup) return step / warmup;
  const double progress = (step - warmup) / std::max(1.0, total - warmup);
  if (type == "linear") return 1 - progress;
  if (type == "cosine") return (1 + std::cos(std::numbers::pi * progress)) / 2;
  if (type == "inverse_sqrt") {
    const double timescale = warmup > 0 ? warmup : 10000;
    return 1 / std::sqrt((step - warmup + timescale) / timescale);
  }
  return 1;
}

}  // namespace

double learning_rate(const Options& resolved, int64_t step, int64_t total_steps) {
  const auto total = static_cast<double>(total_steps);
  const double given = resolved.warmup_ratio.value_or(resolved.warmup_steps.value_or(0));
  const double warmup = resolved.warmup_ratio || given < 1 ? std::ceil(given * total) : given;
  return *resolved.learning_rate * factor(resolved.lr_scheduler_type, static_cast<double>(step), warmup, total);
}

}  // namespace braid
