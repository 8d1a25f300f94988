#include "train/progress.h"

#include <cmath>

#include "base/json.h"
#include "base/log.h"
#include "launch/caller.h"

namespace braid::train {
namespace {

constexpr double kDecay = 0.95;
constexpr double kSecondsBetweenLines = 5;

}  // namespace

bool StepMetrics::skipped() const {
  return !std::isfinite(grad_norm);
}

Json StepMetrics::to_json() const {
  Json line{{"step", step},
            {"loss", loss},
            {"grad_norm", grad_norm},
            {"learning_rate", learning_rate},
            {"tokens", tokens},
            {"label_tokens", label_tokens},
            {"step_seconds", step_seconds},
            {"peak_memory_bytes", peak_memory_bytes},
            {"shared_prefix_share", shared_prefix_share},
            {"bytes_sent_inside_nodes", bytes_sent_inside_nodes},
            {"bytes_sent_across_nodes", bytes_sent_across_nodes}};
  line.update(task_metrics);
  if (loss_scale > 0) line["loss_scale"] = loss_scale;
  if (skipped()) line["skipped"] = true;
  return line;
}

std::string each_reward(const Json& metrics) {
  const Json* rewards = find_member(metrics, "rewards");
  if (rewards == nullptr) return "";
  std::string text;
  for (const auto& [name, stats] : rewards->items()) {
    const Json* mean = find_member(stats, "mean");
    text += fmt::format("{}{}", text.empty() ? "" : ", ", name);
    if (rewards->size() > 1) text += mean != nullptr ? fmt::format(" {:.3f}", mean->get<double>()) : " none";
  }
  return " (" + text + ")";
}

void Progress::show(const StepMetrics& metrics) {
  // The Python API draws a progress bar of its own.
  if (launch::tell_caller({{"total_steps", total_steps_}, {"metrics", metrics.to_json()}})) return;
  const bool first = steps_ == 0;
  steps_ = steps_ * kDecay + 1;
  tokens_ = tokens_ * kDecay + metrics.tokens;
  seconds_ = seconds_ * kDecay + metrics.step_seconds;
  seconds_since_line_ += metrics.step_seconds;
  std::string summary = fmt::format("loss {:.4f}", metrics.loss);
  for (const char* name : {"reward", "accuracy"}) {
    if (const Json* value = find_member(metrics.task_metrics, name))
      summary += fmt::format("  {} {:.3f}", name, value->get<double>());
  }
  summary += each_reward(metrics.task_metrics);
  const std::string text = fmt::format("step {}/{}  {}  {:.0f} tokens/s  {}  {} left", metrics.step, total_steps_,
                                       summary, tokens_ / seconds_, log::bytes(metrics.peak_memory_bytes),
                                       log::duration(seconds_ / steps_ * (total_steps_ - metrics.step)));
  const bool last = metrics.step == total_steps_;
  if (log::on_terminal() && !last) {
    log::status(fmt::format("{} {}", log::bar(1.0 * metrics.step / total_steps_, 14), text));
  } else if (first || last || seconds_since_line_ >= kSecondsBetweenLines) {
    log::status("");
    log::line(text);
    seconds_since_line_ = 0;
  }
}

}  // namespace braid::train
