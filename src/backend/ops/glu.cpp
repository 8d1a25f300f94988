#include "backend/ops/glu.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/gelu_backward.h>
#include <ATen/ops/mul.h>
#include <ATen/ops/sigmoid_backward.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/silu_backward.h>

#include "backend/ops/kernel_views.h"

namespace braid::ops {
namespace {

// A squared ReLU is the ReLU of a projection times that same projection.
Tensor activate(Activation activation, const Tensor& x) {
  if (activation == Activation::squared_relu) return x.relu();
  if (activation.kind == Activation::clamped_swiglu)
    return at::silu(x.clamp_max(activation.limit) * activation.alpha) / activation.alpha;
  return activation == Activation::silu ? at::silu(x) : at::gelu(x, "tanh");
}

Tensor activate_backward(Activation activation, const Tensor& gradient, const Tensor& x) {
  if (activation == Activation::squared_relu) return 2 * gradient * (x > 0);
  if (activation.kind == Activation::clamped_swiglu)
    return at::silu_backward(gradient, x * activation.alpha) * (x <= activation.limit);
  return activation == Activation::silu ? at::silu_backward(gradient, x) : at::gelu_backward(gradient, x, "tanh");
}

// Returns views of the gates and the up projections, which are the same if there is no gate.
std::pair<Tensor, Tensor> gate_and_up(Activation activation, const Tensor& both) {
  if (activation.alternates()) return {both.slice(1, 0, std::nullopt, 2), both.slice(1, 1, std::nullopt, 2)};
  const std::vector<Tensor> parts = both.chunk(projections_into(activation), 1);
  return {parts.front(), parts.back()};
}

// Returns what multiplies the activated gate.
Tensor up_factor(Activation activation, const Tensor& up) {
  if (activation == Activation::ungated_gelu_tanh) return up.new_ones({});
  return activation.kind == Activation::clamped_swiglu ? upcast(up).clamp(-activation.limit, activation.limit) + 1 : up;
}

Tensor opened(Gate gate, const Tensor& x) {
  if (gate == Gate::gelu_tanh) return activate(Activation::gelu_tanh, x);
  if (gate == Gate::linear) return x;
  return gate == Gate::sigmoid ? x.sigmoid() : at::silu(x);
}

Tensor opened_backward(Gate gate, const Tensor& gradient, const Tensor& x) {
  if (gate == Gate::gelu_tanh) return activate_backward(Activation::gelu_tanh, gradient, x);
  if (gate == Gate::linear) return gradient;
  return gate == Gate::sigmoid ? at::sigmoid_backward(gradient, x.sigmoid()) : at::silu_backward(gradient, x);
}

}  // namespace

Tensor glu(Context& context, Activation activation, const Tensor& gate_up, const Tensor& routing_weights,
           Fp8Copy* copy) {
  Tensor out = context.activations({gate_up.size(0), gate_up.size(1) / projections_into(activation)});
  if (auto* fused = context.kernel_set().glu_to_fp8; fused != nullptr && copy != nullptr) {
    const kernels::Fp8Rows codes = copy->start(context, out);
    if (!context.dry()) fused(activation, rows(gate_up), floats(routing_weights), rows(out), codes);
    return out;
  }
  if (context.kernel_set().glu == nullptr) count_temporaries(context, out, context.precision() == DType::f32 ? 1 : 2);
  if (context.dry()) return out;
  if (auto* fused = context.kernel_set().glu) {
    fused(activation, rows(gate_up), floats(routing_weights), rows(out));
  } else {
    const auto [gate, up] = gate_and_up(activation, upcast(gate_up));
    const Tensor gated = activate(activation, gate).mul_(up_factor(activation, up));
    if (routing_weights.defined()) gated.mul_(routing_weights);
    out.copy_(gated);
  }
  return out;
}

void glu_backward(Context& context, Activation activation, const Tensor& gradient, const Tensor& gate_up,
                  const Tensor& routing_weights, Fp8Copy* copy) {
  if (auto* fused = context.kernel_set().glu_backward_to_fp8; fused != nullptr && copy != nullptr) {
    const kernels::Fp8Rows codes = copy->start(context, gate_up);
    if (!context.dry()) fused(activation, rows(gradient), rows(gate_up), floats(routing_weights), codes);
    return;
  }
  if (context.kernel_set().glu_backward == nullptr)
    count_temporaries(context, gradient, routing_weights.defined() ? 5 : 4);
  if (context.dry()) return;
  if (auto* fused = context.kernel_set().glu_backward)
    return fused(activation, rows(gradient), rows(gate_up), floats(routing_weights));
  const auto [gates, ups] = gate_and_up(activation, gate_up);
  const Tensor gate = upcast(gates);
  const Tensor factor = up_factor(activation, ups);
  Tensor passed = routing_weights.defined() ? gradient * routing_weights : upcast(gradient);
  const Tensor gate_gradient = activate_backward(activation, passed * factor, gate);
  if (routing_weights.defined()) routing_weights.copy_((activate(activation, gate) * factor * gradient).sum(1, true));
  if (activation.kind == Activation::clamped_swiglu) passed = passed * (ups.abs() <= activation.limit);
  if (projections_into(activation) == 2) ups.copy_(passed * activate(activation, gate));
  gates.copy_(gate_gradient);
}

Tensor gated_product(Context& context, Gate gate, const Tensor& gates, const Tensor& x) {
  Tensor out = context.activations(x.sizes());
  auto* fused = context.kernel_set().gated_product;
  if (fused == nullptr) count_temporaries(context, x, 2);
  if (context.dry()) return out;
  if (fused == nullptr) return out.copy_(opened(gate, upcast(gates)) * x);
  fused(gate, rows(gates), rows(x), rows(out));
  return out;
}

void gated_product_backward(Context& context, Gate gate, const Tensor& gradient, const Tensor& gates, const Tensor& x,
                            const Tensor& gates_gradient, const Tensor& x_gradient) {
  auto* fused = context.kernel_set().gated_product_backward;
  if (fused == nullptr) count_temporaries(context, x, 4);
  if (context.dry()) return;
  if (fused != nullptr)
    return fused(gate, rows(gradient), rows(gates), rows(x), rows(gates_gradient), rows(x_gradient));
  const Tensor of_gates = opened_backward(gate, upcast(gradient) * x, upcast(gates));
  x_gradient.copy_(opened(gate, upcast(gates)) * gradient);
  gates_gradient.copy_(of_gates);
}

Tensor gated_heads(Context& context, const Tensor& gates, const Tensor& x) {
  Tensor out = context.activations(x.sizes());
  count_temporaries(context, gates, 2);
  return context.dry() ? out : at::mul_out(out, x, gates.sigmoid().unsqueeze(2));
}

void gated_heads_backward(Context& context, const Tensor& gradient, const Tensor& gates, const Tensor& x,
                          const Tensor& gates_gradient, Tensor x_gradient) {
  count_temporaries(context, gradient, 1);
  if (context.dry()) return;
  gates_gradient.copy_(at::sigmoid_backward((upcast(gradient) * x).sum(2), upcast(gates).sigmoid()));
  at::mul_out(x_gradient, gradient, gates.sigmoid().unsqueeze(2));
}

Tensor silu(Context& context, const Tensor& x) {
  Tensor out = context.activations(x.sizes());
  return context.dry() ? out : at::silu_out(out, x);
}

void silu_backward(Context& context, const Tensor& gradient, const Tensor& x, Tensor x_gradient) {
  if (!context.dry()) at::silu_backward_out(x_gradient, gradient, x);
}

}  // namespace braid::ops
