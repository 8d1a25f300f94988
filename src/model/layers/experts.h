#pragma once

#include "backend/ops/permute.h"
#include "model/layers/router.h"

namespace braid::nn {

// Tokens' rows, sorted by expert.
struct ExpertRows {
  ops::Permutation order;
  ops::RowGroups groups;
};

// One projection of each of a rank's experts. Every Param has their matrices one below the other.
struct ExpertLinear {
  // LoRA, with an A and a B for each expert. It is absent if they are.
  struct Adapter {
    Param down;
    Param up;
    double scale = 1;
  };

  int64_t outputs = 0;  // of one expert
  Param weight;
  Adapter adapter;
  std::vector<Adapter> served;  // those that a generated row may choose

  bool learns() const { return weight.trainable || adapter.down; }
  Tensor forward(const Pass& pass, const ExpertRows& rows, const Tensor& x) const;
  // Reads x only if learns().
  Tensor backward(const Pass& pass, const ExpertRows& rows, const Tensor& gradient, const Tensor& x) const;
};

struct RoutedGradients {
  Tensor x;
  Tensor routing_weights;
};

// The gated MLPs that one rank holds. A token gets the sum of those that it chose, each times its gain.
struct Experts {
  int64_t count = 0;
  ExpertLinear gate_up;
  ExpertLinear down;

  // At most `most_choices` of the choices name one of these.
  Tensor forward(const Pass& pass, const RoutedTokens& tokens, int64_t most_choices) const;
  RoutedGradients backward(const Pass& pass, const Tensor& gradient) const;
};

}  // namespace braid::nn
