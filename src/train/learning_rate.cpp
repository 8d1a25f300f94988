#include "train/learning_rate.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>

#include <fmt/ranges.h>

#include "base/json.h"

namespace braid::train {
namespace {

Json kwargs_of(const config::Options& options) {
  return options.lr_scheduler_kwargs.text.empty() ? Json::object() : Json::parse(options.lr_scheduler_kwargs.text);
}

double half_cosine(double progress, double floor) {
  return floor + (1 - floor) * (1 + std::cos(std::numbers::pi * progress)) / 2;
}

// The multiplier of the peak learning rate, under the schedulers of transformers' Trainer.
double transformers_lr_factor(const std::string& type, double step, double warmup, double total, double floor) {
  if (step < warmup) return step / warmup;
  const double progress = (step - warmup) / std::max(1.0, total - warmup);
  if (type == "linear") return 1 - progress;
  if (type.starts_with("cosine")) return half_cosine(progress, floor);
  if (type == "inverse_sqrt") {
    const double timescale = warmup > 0 ? warmup : 10000;
    return 1 / std::sqrt((step - warmup + timescale) / timescale);
  }
  return 1;
}

// DeepSpeed's schedulers start counting after the first update, and warm up for at least two more.
double deepspeed_learning_rate(const std::string& type, const Json& params, double peak, double step, double warmup,
                               double total) {
  const double min_lr = params.value("warmup_min_lr", 0.0);
  if (step == 0) return min_lr;
  const double count = step - 1;
  warmup = std::max(2.0, warmup);
  total = params.value("total_num_steps", total);
  const double decay_steps = std::max(1.0, total - warmup);
  double factor = 1;
  if (count < warmup) {
    const double start = params.value("warmup_min_ratio", 0.0);
    const bool linear = params.value("warmup_type", "log") == "linear";
    factor = start + (1 - start) * (linear ? count / warmup : std::log(count + 1) / std::log(warmup));
  } else if (type == "deepspeed_warmup_decay") {
    factor = std::max(0.0, (total - count) / decay_steps);
  } else if (type == "deepspeed_warmup_cosine") {
    factor = half_cosine(std::min(1.0, (step - warmup) / decay_steps), params.value("cos_min_ratio", 1e-4));
  }
  return min_lr + (peak - min_lr) * factor;
}

}  // namespace

std::vector<std::string> schedule_problems(const config::Options& options) {
  std::map<std::string, std::vector<std::string>> accepted_kwargs{
      {"cosine_with_min_lr", {"min_lr", "min_lr_rate"}},
      {"deepspeed_warmup", {"warmup_type", "warmup_min_lr"}},
      {"deepspeed_warmup_decay", {"warmup_type", "warmup_min_lr", "total_num_steps"}},
      {"deepspeed_warmup_cosine", {"warmup_type", "warmup_min_ratio", "cos_min_ratio", "total_num_steps"}}};
  const std::string& type = options.lr_scheduler_type;
  const Json kwargs = kwargs_of(options);
  std::vector<std::string> problems;
  for (const auto& [name, value] : kwargs.items()) {
    const bool is_warmup_type = name == "warmup_type";
    if (std::ranges::count(accepted_kwargs[type], name) == 0) {
      problems.push_back(
          fmt::format("lr_scheduler_kwargs: {} has no effect under lr_scheduler_type {}, which takes {}", name, type,
                      accepted_kwargs[type].empty() ? "none" : fmt::to_string(fmt::join(accepted_kwargs[type], ", "))));
    } else if (is_warmup_type ? value != "log" && value != "linear" : !value.is_number() || value < 0) {
      problems.push_back(fmt::format("lr_scheduler_kwargs: {} must be {}, not {}", name,
                                     is_warmup_type ? "log or linear" : "a number that is not negative",
                                     excerpt(value)));
    }
  }
  if (type == "cosine_with_min_lr" && kwargs.contains("min_lr") == kwargs.contains("min_lr_rate"))
    problems.emplace_back("cosine_with_min_lr needs one of min_lr and min_lr_rate in lr_scheduler_kwargs");
  return problems;
}

double learning_rate(const config::Options& resolved, int64_t step, int64_t total_steps) {
  const auto total = static_cast<double>(total_steps);
  const double given = resolved.warmup_ratio.value_or(resolved.warmup_steps.value_or(0));
  const double warmup = resolved.warmup_ratio || given < 1 ? std::ceil(given * total) : given;
  const std::string& type = resolved.lr_scheduler_type;
  const double peak = *resolved.learning_rate;
  const Json kwargs = kwargs_of(resolved);
  if (type.starts_with("deepspeed")) return deepspeed_learning_rate(type, kwargs, peak, step, warmup, total);
  const double floor = kwargs.value("min_lr_rate", peak > 0 ? kwargs.value("min_lr", 0.0) / peak : 0);
  return peak * transformers_lr_factor(type, step, warmup, total, floor);
}

}  // namespace braid::train
