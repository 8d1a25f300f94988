#include "backend/ops/swiglu.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/silu_backward.h>

#include "backend/ops/kernel_views.h"

namespace braid::ops {

Tensor swiglu(Context& context, const Tensor& gate_up, const Tensor& routing_weights) {
  Tensor out = context.activations({gate_up.size(0), gate_up.size(1) / 2});
  if (context.kernel_set().swiglu == nullptr)
    count_temporaries(context, out, context.precision() == DType::f32 ? 1 : 2);
  if (context.dry()) return out;
  if (auto* fused = context.kernel_set().swiglu) {
    fused(rows(gate_up), floats(routing_weights), rows(out));
  } else {
    const std::vector<Tensor> halves = wide(gate_up).chunk(2, 1);
    const Tensor gated = at::silu(halves[0]).mul_(halves[1]);
    if (routing_weights.defined()) gated.mul_(routing_weights);
    out.copy_(gated);
  }
  return out;
}

void swiglu_backward(Context& context, const Tensor& gradient, const Tensor& gate_up, const Tensor& routing_weights) {
  if (context.kernel_set().swiglu_backward == nullptr)
    count_temporaries(context, gradient, routing_weights.defined() ? 5 : 4);
  if (context.dry()) return;
  if (auto* fused = context.kernel_set().swiglu_backward)
    return fused(rows(gradient), rows(gate_up), floats(routing_weights));
  const std::vector<Tensor> halves = gate_up.chunk(2, 1);
  const Tensor gate = wide(halves[0]);
  const Tensor passed = routing_weights.defined() ? gradient * routing_weights : wide(gradient);
  const Tensor gate_gradient = at::silu_backward(passed * halves[1], gate);
  if (routing_weights.defined()) routing_weights.copy_((at::silu(gate) * halves[1] * gradient).sum(1, true));
  halves[1].copy_(passed * at::silu(gate));
  halves[0].copy_(gate_gradient);
}

}  // namespace braid::ops
