#include "model/layers/objective.h"

#include "backend/ops/rows.h"

namespace braid::nn {

Tensor NextTokenLoss::coefficients(ops::Context& context, std::span<const Label> labels, const Tensor& log_probs) {
  for (const Label& label : labels) samples_.push_back(label.sample);
  log_probs_.push_back(context.start_download(log_probs));
  return ops::filled(context, log_probs.size(0), -weight_ * loss_scale_);
}

double NextTokenLoss::loss() const {
  double sum = 0;
  for (const ops::Download& tile : log_probs_) {
    for (const float log_prob : tile.values()) sum -= log_prob;
  }
  return sum * weight_;
}

std::map<int64_t, NextTokenLoss::Sum> NextTokenLoss::sample_sums() const {
  std::map<int64_t, Sum> sums;
  for (size_t index = 0; const ops::Download& tile : log_probs_) {
    for (const float log_prob : tile.values()) {
      Sum& sum = sums[samples_.at(index)];
      ++index;
      sum.loss -= log_prob;
      ++sum.labels;
    }
  }
  return sums;
}

}  // namespace braid::nn
