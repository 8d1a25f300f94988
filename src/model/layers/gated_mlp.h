#pragma once

#include <optional>

#include "model/layers/linear.h"

namespace braid::nn {

// down(activation(gate(x)) * up(x)), or down(activation(up(x))) if the activation has no gate.
struct GatedMlp final : Layer {
  Activation activation = Activation::silu;
  Linear gate_up;
  Linear down;
  std::optional<Linear> output_gate;  // a shared expert's gate: one logit, whose sigmoid scales the output

  Tensor forward(const Pass& pass, const Tensor& x) const override;
  Tensor backward(const Pass& pass, const Tensor& gradient) const override;
};

}  // namespace braid::nn
