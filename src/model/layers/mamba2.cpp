#include "model/layers/mamba2.h"

#include "backend/ops/glu.h"

namespace braid::nn {

Tensor Mamba2::forward(const Pass& pass, const Tensor& x) const {
  const Tensor projected = in_projection.forward(pass.with_only_saving(false), x);
  const auto [parts, z] = split(projected);
  const Tensor mixed = mix(pass, parts);
  Tensor y = out_projection.forward_without_saving_input(
      pass, norm.forward(pass, ops::gated_product(pass.context, Gate::silu, z, mixed)));
  pass.saved.push("projected", projected);
  pass.saved.push("scan output", mixed);
  return y;
}

// The gate and the norm are recomputed, as a gated MLP's activation is.
Tensor Mamba2::backward(const Pass& pass, const Tensor& gradient) const {
  ops::Context& context = pass.context;
  const Tensor mixed = pass.saved.pop("scan output");
  const Tensor projected = pass.saved.pop("projected");
  const auto [parts, z] = split(projected);
  Tensor gated = ops::gated_product(context, Gate::silu, z, mixed);
  const Tensor mixed_gradient = out_projection.backward_given_input(
      pass, gradient, out_projection.is_trainable() ? norm.forward(pass, gated) : Tensor());
  norm.backward(pass, mixed_gradient, gated);
  gated.reset();

  const Tensor projected_gradient = context.activations(projected.sizes());
  const auto [part_gradients, z_gradient] = split(projected_gradient);
  ops::gated_product_backward(context, Gate::silu, mixed_gradient, z, mixed, z_gradient, mixed_gradient);
  mix_backward(pass, parts, mixed_gradient, part_gradients);
  return in_projection.backward(pass, projected_gradient);
}

std::pair<ScanMixer::Projected, Tensor> Mamba2::split(const Tensor& projected) const {
  const std::vector<Tensor> parts =
      projected.split_with_sizes({sizes.values(), sizes.values(), sizes.keys(), sizes.keys(), sizes.value_heads}, 1);
  return {{.q = parts[3], .k = parts[2], .v = parts[1], .step_logits = parts[4]}, parts[0]};
}

}  // namespace braid::nn
