#include "nn/gated_mlp.h"

#include "ops/swiglu.h"

namespace braid {

Tensor GatedMlp::forward(const Pass& pass, const Tensor& x) const {
  const Tensor wide = gate_up.forward(pass.with_only_stashes(false), x);
  const bool needed = !pass.only_stashes || !down.adapters.empty();
  Tensor y = needed ? down.forward_forgetting_input(pass, ops::swiglu(pass.context, wide)) : Tensor();
  pass.stash.push(wide);
  return y;
}

// The gated rows would be a fifth of a block's stash, and take one pass to make again.
Tensor GatedMlp::backward(const Pass& pass, const Tensor& gradient) const {
  const Tensor wide = pass.stash.pop();
  const Tensor gated_gradient =
      down.backward_given_input(pass, gradient, down.learns() ? ops::swiglu(pass.context, wide) : Tensor());
  ops::swiglu_backward(pass.context, gated_gradient, wide);
  return gate_up.backward(pass, wide);
}

}  // namespace braid
