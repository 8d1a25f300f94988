#include "backend/ops/matmul.h"
#include "backend/ops/rows.h"
#include "model/layers/linear.h"

// DoRA multiplies each output by its gain: a trained magnitude, over the norm of its row of W + scale B A. As in PEFT,
// no gradient goes through that norm, and what dropout takes from the input goes through W alone.
namespace braid::nn {
namespace {

// For a pass that is given the input already dropped, and whose output is read.
Pass without_dropout(const Pass& pass) {
  Pass plain = pass.with_only_saving(false);
  plain.row_keys = Tensor();
  return plain;
}

Tensor difference(ops::Context& context, const Tensor& a, const Tensor& b) {
  Tensor out = context.activations(a.sizes());
  ops::copy(context, a, out);
  ops::add(context, out, b, -1);
  return out;
}

}  // namespace

// The gains, and then the norms. Both are 1 where there is no adapter.
Tensor Linear::dora_factors(const Pass& pass) const {
  ops::Context& context = pass.context;
  Tensor factors = ops::filled(context, 2 * outputs, 1).view({2, outputs});
  for (const Adapter& adapter : adapters) {
    const FusedWeight& fused_weight =
        *std::prev(std::ranges::upper_bound(fused_weights, adapter.first_output, {}, &FusedWeight::first_output));
    const ops::WeightMatrix base = pass.params.matrix(fused_weight.weight);
    const Tensor up = pass.params.weight(adapter.up);
    const Tensor own_down = pass.params.weight(down).narrow(0, adapter.first_rank, up.size(1));
    const int64_t height = base.panel_height(context);
    for (int64_t first = 0; first < up.size(0); first += height) {
      const int64_t count = std::min(height, up.size(0) - first);
      const Tensor adapted = context.empty({count, base.inputs});
      ops::matmul(context, up.narrow(0, first, count), own_down, {adapted});
      ops::scale(context, adapted, adapter.scale);
      ops::add(context, adapted, base.rows(context, adapter.first_output - fused_weight.first_output + first, count));
      ops::row_norms(context, adapted, adapter.outputs_in(factors[1]).narrow(0, first, count));
    }
    ops::copy(context, pass.params.weight(adapter.magnitude), adapter.outputs_in(factors[0]));
  }
  ops::divide(context, factors[0], factors[1]);
  return factors;
}

// They cost far more than one decoded token.
Tensor Linear::kept_dora_factors(const Pass& pass) const {
  Tensor& factors = pass.decode->of_layer[this];
  if (!factors.defined()) factors = dora_factors(pass);
  return factors;
}

Tensor Linear::dora_forward(const Pass& pass, const Tensor& x) const {
  const Tensor kept = dropped(pass, x);
  const Tensor unscaled = project(without_dropout(pass), kept);
  const Tensor factors = pass.decode != nullptr ? kept_dora_factors(pass) : dora_factors(pass);
  pass.saved.push(unscaled);
  pass.saved.push(factors);
  if (pass.only_saves) return {};
  Tensor y = ops::multiplied(pass.context, unscaled, factors[0]);
  if (drops(pass)) fused_weights_forward(pass, difference(pass.context, x, kept), {y, true});
  return y;
}

Tensor Linear::dora_backward(const Pass& pass, const Tensor& gradient, const Tensor& x) const {
  ops::Context& context = pass.context;
  const Tensor factors = pass.saved.pop();
  const Tensor by_magnitudes = context.empty({1, outputs});
  // In fp32, since a product of two fp16 values may not be one.
  const auto wide = [&](const Tensor& narrow) { return ops::converted(context, narrow, DType::f32); };
  ops::sum_rows(context, ops::multiplied(context, wide(gradient), wide(pass.saved.pop())), {by_magnitudes[0]});
  ops::divide(context, by_magnitudes, factors[1]);
  for (const Adapter& adapter : adapters)
    ops::sum_rows(context, adapter.outputs_in(by_magnitudes), pass.params.gradient(adapter.magnitude));

  const Tensor kept = dropped(pass, x);
  Tensor kept_gradient = project_backward(without_dropout(pass), ops::multiplied(context, gradient, factors[0]), kept);
  if (!drops(pass)) return kept_gradient;
  Tensor x_gradient = context.activations(x.sizes());
  fused_weights_backward(pass, gradient, difference(context, x, kept), {x_gradient});
  ops::add(context, kept_gradient, x_gradient, -1);
  ops::add(context, x_gradient, dropped(pass, kept_gradient));
  return x_gradient;
}

}  // namespace braid::nn
