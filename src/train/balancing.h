#pragma once

#include "engine/engine.h"
#include "train/progress.h"

// A run's part in routing: its options, the figures that it logs, and DeepSeek's bias.
namespace braid::train {

// Fills in the experts' options, and refuses those that this model or tuning has no use for.
nn::Balancing resolve_balancing(config::Options& options, const model::ModelConfig& config,
                                const model::Tuning& tuning);

// One try at a step, of a model that has experts. Every rank makes the same calls.
class RoutingStep {
 public:
  // `tokens` is how many the step's sequences have, on all ranks.
  RoutingStep(engine::Engine& engine, int64_t tokens, double loss_scale);

  const nn::RoutingTally& tally() const { return tally_; }
  // After the update: adds the penalties to the loss, and the figures to the metrics. Unless the update was skipped,
  // moves the biases.
  void finish(double bias_rate, StepMetrics& metrics) const;

 private:
  void steer(std::span<const float> loads, double rate) const;

  engine::Engine& engine_;
  double token_weight_;
  nn::RoutingTally tally_;
};

}  // namespace braid::train
