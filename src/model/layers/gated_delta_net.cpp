#include "model/layers/gated_delta_net.h"

#include "backend/ops/glu.h"
#include "backend/ops/rows.h"

namespace braid::nn {

Tensor GatedDeltaNet::forward(const Pass& pass, const Tensor& x) const {
  Tensor projected = in_projection.forward(pass.with_only_saving(false), x);
  if (is_grouped_by_key_head) projected = reordered(pass, projected, true);
  const auto [parts, z] = split(projected);
  const Tensor mixed = mix(pass, parts);
  Tensor y = out_projection.forward_without_saving_input(
      pass, ops::gated_product(pass.context, output_gate, z, normalised(pass, mixed)));
  pass.saved.push("projected", projected);
  pass.saved.push("scan output", mixed);
  return y;
}

// The norm and the gate are recomputed, as a gated MLP's activation is.
Tensor GatedDeltaNet::backward(const Pass& pass, const Tensor& gradient) const {
  ops::Context& context = pass.context;
  const Tensor mixed = pass.saved.pop("scan output");
  const Tensor projected = pass.saved.pop("projected");
  const auto [parts, z] = split(projected);
  Tensor normed = normalised(pass, mixed);
  const Tensor mixed_gradient = out_projection.backward_given_input(
      pass, gradient, out_projection.is_trainable() ? ops::gated_product(context, output_gate, z, normed) : Tensor());

  const Tensor projected_gradient = context.activations(projected.sizes());
  const auto [part_gradients, z_gradient] = split(projected_gradient);
  ops::gated_product_backward(context, output_gate, mixed_gradient, z, normed, z_gradient, mixed_gradient);
  normed.reset();
  ops::rms_norm_backward(context, by_head(mixed_gradient), by_head(mixed), norm.weight(pass),
                         pass.params.gradient(norm.scale));
  mix_backward(pass, parts, mixed_gradient, part_gradients);
  return in_projection.backward(
      pass, is_grouped_by_key_head ? reordered(pass, projected_gradient, false) : projected_gradient);
}

std::array<int64_t, 6> GatedDeltaNet::widths() const {
  return {sizes.keys(), sizes.keys(), sizes.values(), sizes.values(), sizes.value_heads, sizes.value_heads};
}

std::pair<ScanMixer::Projected, Tensor> GatedDeltaNet::split(const Tensor& projected) const {
  const std::vector<Tensor> parts = projected.split_with_sizes(widths(), 1);
  return {{.q = parts[0], .k = parts[1], .v = parts[2], .step_logits = parts[5], .strength_logits = parts[4]},
          parts[3]};
}

Tensor GatedDeltaNet::reordered(const Pass& pass, const Tensor& from, bool to_plain) const {
  Tensor to = pass.context.activations(from.sizes());
  const auto by_key_head = [&](const Tensor& columns) {
    return columns.unflatten(1, {sizes.key_heads, columns.size(1) / sizes.key_heads});
  };
  const std::vector<Tensor> plain = (to_plain ? to : from).split_with_sizes(widths(), 1);
  const std::vector<Tensor> sections =
      (to_plain ? from : to).split_with_sizes({2 * (sizes.keys() + sizes.values()), 2 * sizes.value_heads}, 1);
  std::array<int64_t, 2> taken{};
  for (size_t index = 0; index < plain.size(); ++index) {
    const size_t section = index < 4 ? 0 : 1;
    const Tensor in_plain = by_key_head(plain[index]);
    const Tensor in_grouped = by_key_head(sections[section]).narrow(2, taken[section], in_plain.size(2));
    taken[section] += in_plain.size(2);
    ops::copy(pass.context, to_plain ? in_grouped : in_plain, to_plain ? in_plain : in_grouped);
  }
  return to;
}

Tensor GatedDeltaNet::normalised(const Pass& pass, const Tensor& mixed) const {
  return ops::rms_norm(pass.context, by_head(mixed), norm.weight(pass)).view(mixed.sizes());
}

}  // namespace braid::nn
