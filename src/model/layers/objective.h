#pragma once

#include <map>
#include <span>

#include "backend/device/context.h"
#include "base/specs/batch.h"

namespace braid::nn {

// Turns the log-probs of scored tokens into a loss. One lasts a step, and sees the tokens one tile at a time.
class Objective {
 public:
  virtual ~Objective() = default;

  // Under Scoring::by_sequence, every sequence rank gets all of a micro-batch's before it is asked about any.
  virtual void preview(std::span<const Label> /*labels*/, std::span<const float> /*log_probs*/) {}
  // The derivative of the step's loss by each log-prob.
  virtual Tensor coefficients(ops::Context& context, std::span<const Label> labels, const Tensor& log_probs) = 0;
};

// The mean negative log-prob over the whole step. Dividing here, by the step's count, is what lets everything after
// only add gradients, so that the cut into ranks and micro-batches cannot matter.
class NextTokenLoss final : public Objective {
 public:
  // `loss_scale` multiplies the gradients, and not the loss.
  explicit NextTokenLoss(int64_t step_labels, double loss_scale = 1)
      : weight_(1.0 / static_cast<double>(step_labels)), loss_scale_(loss_scale) {}

  Tensor coefficients(ops::Context& context, std::span<const Label> labels, const Tensor& log_probs) override;
  // This rank's share, once it has seen all its tokens.
  double loss() const;

  struct Sum {
    double loss = 0;
    int64_t labels = 0;
  };
  // The same share by sample, and not divided.
  std::map<int64_t, Sum> sample_sums() const;

 private:
  double weight_;
  double loss_scale_;
  std::vector<ops::Download> log_probs_;  // they reach the host before the step's one wait ends
  std::vector<int64_t> samples_;          // of each of those
};

}  // namespace braid::nn
