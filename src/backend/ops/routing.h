#pragma once

#include "backend/device/context.h"

// From a router's logits, [tokens, experts], to each token's experts and their gains. It is all in fp32 and all small,
// so there are no fused forms. A choice is an expert's number, or the number of experts for one that was dropped.
namespace braid::ops {

struct RoutingRule {
  int64_t experts = 0;
  int64_t chosen = 0;       // by each token
  bool sigmoid = false;     // scores, in place of a softmax
  bool normalised = false;  // a token's gains add up to `scale`
  double scale = 1;
  // A token chooses only within so many groups of neighbouring experts: those whose best two score highest.
  int64_t groups = 1;
  int64_t chosen_groups = 1;
};

// `bias`, if there is one, is added to the scores for this choice alone.
Tensor choose_experts(Context& context, const RoutingRule& rule, const Tensor& logits, const Tensor& bias);

struct Routes {
  Tensor logits;
  Tensor chosen;
  Tensor kept;  // `chosen` itself, unless some may have been dropped
};

// Those of a token that are kept add up to what all would have.
Tensor compute_routing_weights(Context& context, const RoutingRule& rule, const Routes& routes);

// Sums over tokens that join the loss, each times its weight. One with no tensor is absent.
struct RouterPenalties {
  Tensor crowding;  // what each token pays for its probability of each expert
  double balance_weight = 0;
  Tensor repeats;  // how often the square of its logits' log-sum counts
  double z_weight = 0;
};

// Adds the two, without their weights.
void add_router_penalties(Context& context, const RoutingRule& rule, const Tensor& logits,
                          const RouterPenalties& penalties, const Tensor& sums);
// The logits' gradient.
Tensor routing_backward(Context& context, const RoutingRule& rule, const Routes& routes,
                        const Tensor& routing_weights_gradient, const RouterPenalties& penalties);

// Each expert keeps at most capacities[s] of the choices that sequence s makes: those that are likeliest if
// `probabilities` has those of the choices, and else the earliest.
Tensor within_capacity(Context& context, const RoutingRule& rule, const Tensor& chosen, const Tensor& probabilities,
                       const Tensor& sequence_of_token, const Tensor& capacities);
Tensor probabilities_of_choices(Context& context, const RoutingRule& rule, const Tensor& logits, const Tensor& chosen);

// [segments, experts + 1]: how often each segment's tokens made each choice.
Tensor count_choices(Context& context, const RoutingRule& rule, const Tensor& choices, const Tensor& segment_of_token,
                     int64_t segments);

// A gate of one logit: its value, and the logit's gradient.
Tensor sigmoid(Context& context, const Tensor& logits);
Tensor sigmoid_backward(Context& context, const Tensor& gradient, const Tensor& logits);

}  // namespace braid::ops
