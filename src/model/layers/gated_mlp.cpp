#include "model/layers/gated_mlp.h"

#include "backend/ops/routing.h"
#include "backend/ops/rows.h"
#include "backend/ops/swiglu.h"

namespace braid::nn {

Tensor GatedMlp::forward(const Pass& pass, const Tensor& x) const {
  const Tensor logit = opening ? opening->forward(pass.with_only_saving(false), x) : Tensor();
  const Tensor wide = gate_up.forward(pass.with_only_saving(false), x);
  Tensor y;
  if (!pass.only_saves || !down.adapters.empty()) {
    const Tensor routing_weights = opening ? ops::sigmoid(pass.context, logit) : Tensor();
    y = down.forward_forgetting_input(pass, ops::swiglu(pass.context, wide, routing_weights));
  }
  pass.saved.push(wide);
  if (opening) pass.saved.push(logit);
  return y;
}

// The gated rows would be a fifth of a block's stash, and take one pass to make again.
Tensor GatedMlp::backward(const Pass& pass, const Tensor& gradient) const {
  ops::Context& context = pass.context;
  const Tensor logit = opening ? pass.saved.pop() : Tensor();
  const Tensor routing_weights = opening ? ops::sigmoid(context, logit) : Tensor();
  const Tensor wide = pass.saved.pop();
  const Tensor gated_gradient =
      down.backward_given_input(pass, gradient, down.learns() ? ops::swiglu(context, wide, routing_weights) : Tensor());
  ops::swiglu_backward(context, gated_gradient, wide, routing_weights);
  Tensor x_gradient = gate_up.backward(pass, wide);
  if (opening)
    ops::add(context, x_gradient, opening->backward(pass, ops::sigmoid_backward(context, routing_weights, logit)));
  return x_gradient;
}

}  // namespace braid::nn
