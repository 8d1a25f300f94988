#pragma once

#include <cstdint>

#include "base/json.h"

namespace braid::train {

struct StepMetrics {
  int64_t step = 0;  // from 1
  double loss = 0;
  double grad_norm = 0;
  double learning_rate = 0;
  int64_t tokens = 0;
  int64_t label_tokens = 0;
  double shared_prefix_share = 0;
  double step_seconds = 0;
  int64_t peak_memory_bytes = 0;
  int64_t bytes_sent_inside_nodes = 0;
  int64_t bytes_sent_across_nodes = 0;
  double loss_scale = 0;  // under fp16
  Json task_metrics = Json::object();
  Json expert_loads{};  // by layer; written to a separate log

  bool skipped() const;
  Json to_json() const;
};

// Names the rewards of a step's or an evaluation's metrics, with each one's mean if there are several.
std::string each_reward(const Json& metrics);

// Shows a progress bar on a terminal, and otherwise prints a plain line every few seconds.
class Progress {
 public:
  explicit Progress(int64_t total_steps) : total_steps_(total_steps) {}

  void show(const StepMetrics& metrics);

 private:
  int64_t total_steps_;
  // Exponentially decaying sums, so that the throughput and the time left are smoothed over recent steps.
  double steps_ = 0;
  double tokens_ = 0;
  double seconds_ = 0;
  double seconds_since_line_ = 0;
};

}  // namespace braid::train
