#pragma once

#include "ops/context.h"

namespace braid {

// Turns the log-probs of scored tokens into a loss. One lasts a step, and sees the tokens one tile at a time.
class Objective {
 public:
  virtual ~Objective() = default;

  // The derivative of the step's loss by each log-prob.
  virtual Tensor coefficients(ops::Context& context, const Tensor& log_probs) = 0;

  // Once every token has been seen.
  virtual double loss(const ops::Context& context) const = 0;
};

// The mean negative log-prob over the whole step. Dividing here, by the step's count, is what lets everything after
// only add gradients, so that the cut into micro-batches cannot matter.
class NextTokenLoss final : public Objective {
 public:
  explicit NextTokenLoss(int64_t step_labels) : weight_(1.0 / static_cast<double>(step_labels)) {}

  Tensor coefficients(ops::Context& context, const Tensor& log_probs) override;
  double loss(const ops::Context& context) const override;

 private:
  double weight_;
  std::vector<Tensor> log_probs_;
};

}  // namespace braid
