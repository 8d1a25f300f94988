#include "backend/ops/matmul.h"
#include "backend/ops/rows.h"
#include "model/layers/linear.h"

// DoRA multiplies each output by a gain: a trained magnitude divided by the norm of that row of W + scale * B A. As in
// PEFT, no gradient flows through the norm, and the part of the input that dropout removes goes through W alone.
namespace braid::nn {
namespace {

// Returns a pass for an input that already has dropout applied, and whose output is needed.
Pass without_dropout(const Pass& pass) {
  Pass plain = pass.with_only_saving(false);
  plain.row_keys = Tensor();
  return plain;
}

Tensor difference(ops::Context& context, const Tensor& a, const Tensor& b) {
  Tensor out = ops::cloned(context, a);
  ops::add(context, out, b, -1);
  return out;
}

}  // namespace

// Returns [2, outputs]: the gains, and then the row norms. Both are 1 for outputs that have no adapter.
Tensor Linear::dora_factors(const Pass& pass) const {
  ops::Context& context = pass.context;
  Tensor factors = ops::filled(context, 2 * outputs, 1).view({2, outputs});
  for (const Adapter& adapter : adapters) {
    const FusedWeight& fused_weight =
        *std::prev(std::ranges::upper_bound(fused_weights, adapter.first_output, {}, &FusedWeight::first_output));
    const ops::WeightMatrix base = pass.params.matrix(fused_weight.weight);
    const Tensor b_matrix = pass.params.weight(adapter.lora_b);
    const Tensor a_matrix = pass.params.weight(lora_a).narrow(0, adapter.first_rank, b_matrix.size(1));
    const int64_t height = base.panel_height(context);
    for (int64_t first = 0; first < b_matrix.size(0); first += height) {
      const int64_t count = std::min(height, b_matrix.size(0) - first);
      const Tensor adapted = context.empty({count, base.inputs});
      ops::matmul(context, b_matrix.narrow(0, first, count), a_matrix, {adapted});
      ops::scale(context, adapted, adapter.scale);
      ops::add(context, adapted, base.rows(context, adapter.first_output - fused_weight.first_output + first, count));
      ops::row_norms(context, adapted, adapter.outputs_in(factors[1]).narrow(0, first, count));
    }
    ops::copy(context, pass.params.weight(adapter.magnitude), adapter.outputs_in(factors[0]));
  }
  ops::divide(context, factors[0], factors[1]);
  return factors;
}

// Generation caches the factors, since computing them costs far more than decoding one token.
Tensor Linear::cached_dora_factors(const Pass& pass) const {
  Tensor& factors = pass.decode->of_layer[this];
  if (!factors.defined()) factors = dora_factors(pass);
  return factors;
}

Tensor Linear::dora_forward(const Pass& pass, const Tensor& x) const {
  const Tensor x_dropped = apply_dropout(pass, x);
  const Tensor unscaled = project(without_dropout(pass), x_dropped);
  const Tensor factors = pass.mode == Mode::decode ? cached_dora_factors(pass) : dora_factors(pass);
  pass.saved.push("DoRA output", unscaled);
  pass.saved.push("DoRA factors", factors);
  if (pass.only_saves) return {};
  Tensor y = ops::multiplied(pass.context, unscaled, factors[0]);
  if (uses_dropout(pass)) fused_weights_forward(pass, difference(pass.context, x, x_dropped), {y, true});
  return y;
}

Tensor Linear::dora_backward(const Pass& pass, const Tensor& gradient, const Tensor& x) const {
  ops::Context& context = pass.context;
  const Tensor factors = pass.saved.pop("DoRA factors");
  const Tensor magnitude_gradient = context.empty({1, outputs});
  // Upcast to fp32, since the product of two fp16 values may not fit in fp16.
  const auto upcast = [&](const Tensor& values) { return ops::converted(context, values, DType::f32); };
  ops::sum_rows(context, ops::multiplied(context, upcast(gradient), upcast(pass.saved.pop("DoRA output"))),
                {magnitude_gradient[0]});
  ops::divide(context, magnitude_gradient, factors[1]);
  for (const Adapter& adapter : adapters)
    ops::sum_rows(context, adapter.outputs_in(magnitude_gradient), pass.params.gradient(adapter.magnitude));

  const Tensor x_dropped = apply_dropout(pass, x);
  Tensor dropped_gradient =
      project_backward(without_dropout(pass), ops::multiplied(context, gradient, factors[0]), x_dropped);
  if (!uses_dropout(pass)) return dropped_gradient;
  Tensor x_gradient = context.activations(x.sizes());
  fused_weights_backward(pass, gradient, difference(context, x, x_dropped), x_gradient);
  ops::add(context, dropped_gradient, x_gradient, -1);
  ops::add(context, x_gradient, apply_dropout(pass, dropped_gradient));
  return x_gradient;
}

}  // namespace braid::nn
