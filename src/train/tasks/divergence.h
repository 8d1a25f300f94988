#pragma once

#include "engine/engine.h"

namespace braid::train {

// How far one model's predictions are from another's. Each figure is a mean over the labels.
struct Divergence {
  double loss_before = 0;
  double loss_after = 0;
  double kl = 0;              // KL(before || after), over the whole vocabulary
  double same_top_token = 0;  // the share of labels at which both find the same token likeliest
  int64_t labels = 0;
};

// Both engines run on one rank, and have the same vocabulary.
Divergence divergence(engine::Engine& before, engine::Engine& after, const data::Dataset& dataset);

}  // namespace braid::train
