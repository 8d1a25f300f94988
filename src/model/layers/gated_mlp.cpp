#include "model/layers/gated_mlp.h"

#include "backend/ops/glu.h"
#include "backend/ops/routing.h"
#include "backend/ops/rows.h"

namespace braid::nn {

Tensor GatedMlp::forward(const Pass& pass, const Tensor& x) const {
  const Tensor logit = output_gate ? output_gate->forward(pass.with_only_saving(false), x) : Tensor();
  const Tensor projected = gate_up.forward(pass.with_only_saving(false), x);
  Tensor y;
  if (!pass.only_saves || !down.adapters.empty()) {
    const Tensor routing_weights = output_gate ? ops::sigmoid(pass.context, logit) : Tensor();
    Pass down_pass = pass;
    const Tensor gated = ops::glu(pass.context, activation, projected, routing_weights,
                                  pass.only_saves ? nullptr : down_pass.place_for_fp8());
    y = down.forward_without_saving_input(down_pass, gated);
  }
  pass.saved.push("gate and up", projected);
  if (output_gate) pass.saved.push("output gate", logit);
  return y;
}

// The GLU's output is recomputed: it would be a fifth of a block's saved tensors, and takes only one kernel.
Tensor GatedMlp::backward(const Pass& pass, const Tensor& gradient) const {
  ops::Context& context = pass.context;
  const Tensor logit = output_gate ? pass.saved.pop("output gate") : Tensor();
  const Tensor routing_weights = output_gate ? ops::sigmoid(context, logit) : Tensor();
  const Tensor projected = pass.saved.pop("gate and up");
  const Tensor gated_gradient = down.backward_given_input(
      pass, gradient, down.is_trainable() ? ops::glu(context, activation, projected, routing_weights) : Tensor());
  Pass gate_up_pass = pass;
  ops::glu_backward(context, activation, gated_gradient, projected, routing_weights, gate_up_pass.place_for_fp8());
  Tensor x_gradient = gate_up.backward(gate_up_pass, projected);
  if (output_gate)
    ops::add(context, x_gradient, output_gate->backward(pass, ops::sigmoid_backward(context, routing_weights, logit)));
  return x_gradient;
}

}  // namespace braid::nn
