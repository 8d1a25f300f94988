#pragma once

#include "engine/engine.h"
#include "train/progress.h"

// MoE load balancing during training: its metrics, and DeepSeek's router bias update.
namespace braid::train {

// Collects the routing statistics of one attempt at an MoE model's step. Every rank makes the same calls.
class RoutingStep {
 public:
  // `tokens` is the number of tokens in the step's sequences, over all ranks.
  RoutingStep(engine::Engine& engine, int64_t tokens, double loss_scale);

  const nn::RoutingTally& tally() const { return tally_; }
  // Call this after the optimizer step. Adds the auxiliary losses and the routing metrics to `metrics`, and updates the
  // router biases unless the optimizer step was skipped.
  void finish(double bias_rate, StepMetrics& metrics) const;

 private:
  void update_router_biases(std::span<const float> loads, double rate) const;

  engine::Engine& engine_;
  double token_weight_;
  nn::RoutingTally tally_;
};

}  // namespace braid::train
