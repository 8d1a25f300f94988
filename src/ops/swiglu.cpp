#include "ops/swiglu.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/silu_backward.h>

#include "ops/kernel_views.h"

namespace braid::ops {

Tensor swiglu(Context& context, const Tensor& gate_up) {
  Tensor out = context.activations({gate_up.size(0), gate_up.size(1) / 2});
  if (context.dry()) return out;
  if (auto* fused = context.forms().swiglu) {
    fused(rows(gate_up), rows(out));
  } else {
    const std::vector<Tensor> halves = wide(gate_up).chunk(2, 1);
    out.copy_(at::silu(halves[0]).mul_(halves[1]));
  }
  return out;
}

void swiglu_backward(Context& context, const Tensor& gradient, const Tensor& gate_up) {
  if (context.dry()) return;
  if (auto* fused = context.forms().swiglu_backward) return fused(rows(gradient), rows(gate_up));
  const std::vector<Tensor> halves = gate_up.chunk(2, 1);
  const Tensor gate = wide(halves[0]);
  const Tensor gate_gradient = at::silu_backward(wide(gradient) * halves[1], gate);
  halves[1].copy_(gradient * at::silu(gate));
  halves[0].copy_(gate_gradient);
}

}  // namespace braid::ops
