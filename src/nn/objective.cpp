#include "nn/objective.h"

#include "ops/rows.h"

namespace braid {

Tensor NextTokenLoss::coefficients(ops::Context& context, std::span<const Label> /*labels*/, const Tensor& log_probs) {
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

}  // namespace braid
