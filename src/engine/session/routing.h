#pragma once

#include "engine/engine.h"

// MoE load balancing during training: its metrics, and DeepSeek's router bias update.
namespace braid::engine {

// What the routers did in one optimizer step, over all ranks.
struct RoutingMetrics {
  double aux_loss = 0;  // the load-balancing loss, without its coefficient
  double z_loss = 0;
  double weighted_loss = 0;    // both with their coefficients, which is what the gradients include
  double max_expert_load = 0;  // the busiest expert's tokens, over the mean
  double dropped_share = 0;
  std::vector<std::pair<std::string, std::vector<int64_t>>> loads{};  // each MoE unit's name, and its experts' tokens
};

// Collects the routing statistics of one optimizer step. Every rank makes the same calls.
class RoutingStep {
 public:
  // `tokens` is the number of tokens in the step's sequences, over all ranks.
  RoutingStep(Engine& engine, int64_t tokens, double loss_scale);

  const nn::RoutingTally& tally() const { return tally_; }
  // Call this after the update. A `bias_rate` above 0 also updates the router biases.
  RoutingMetrics finish(double bias_rate) const;

 private:
  void update_router_biases(std::span<const float> loads, double rate) const;

  Engine& engine_;
  double token_weight_;
  nn::RoutingTally tally_;
};

}  // namespace braid::engine
