#pragma once

#include "backend/ops/routing.h"
#include "model/layers/linear.h"

namespace braid::nn {

// What training does about the experts' loads. All of it goes by the sequence, so no layout changes it.
struct Balancing {
  double balance_coefficient = 0;
  double z_coefficient = 0;
  double capacity_factor = 0;   // 0 drops nothing
  bool keeps_likeliest = true;  // and else the earliest
};

// Tokens on their way to experts.
struct RoutedTokens {
  Tensor x;
  Tensor choices;          // [tokens, choices of each]
  Tensor routing_weights;  // likewise, in fp32
};

// Not a Layer: it gives choices, and takes its gains' gradient.
struct Router {
  ops::RoutingRule rule;
  Balancing balancing;
  Linear projection;
  Param bias;         // DeepSeek's, which only steers the choice
  int64_t place = 0;  // among the model's routers

  RoutedTokens forward(const Pass& pass, const Tensor& x) const;
  // Returns the part of x's gradient that comes through the gains and the penalties.
  Tensor backward(const Pass& pass, const Tensor& routing_weights_gradient) const;

 private:
  ops::Routes choose_or_replay(const Pass& pass, const Tensor& logits) const;
  ops::RouterPenalties penalties(const Pass& pass, Tensor crowding, Tensor repeats) const;
};

}  // namespace braid::nn
