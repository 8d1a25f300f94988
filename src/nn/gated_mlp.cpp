#include "nn/gated_mlp.h"

#include "ops/swiglu.h"

namespace braid {

Tensor GatedMlp::forward(const Pass& pass, const Tensor& x) const {
  const Tensor wide = gate_up.forward(pass.with_only_stashes(false), x);
  pass.stash.push(wide);
  return down.forward(pass, ops::swiglu(pass.context, wide));
}

Tensor GatedMlp::backward(const Pass& pass, const Tensor& gradient) const {
  const Tensor gated_gradient = down.backward(pass, gradient);
  const Tensor wide = pass.stash.pop();
  ops::swiglu_backward(pass.context, gated_gradient, wide);
  return gate_up.backward(pass, wide);
}

}  // namespace braid
