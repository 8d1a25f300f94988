#include "model/layers/hyper_connection.h"

#include <ranges>

#include "backend/ops/glu.h"
#include "backend/ops/rows.h"

namespace braid::nn {

HyperConnection::Reading HyperConnection::forward(const Pass& pass, const Tensor& x) const {
  ops::Context& context = pass.context;
  const double share = 1.0 / static_cast<double>(norm.groups);
  const Tensor normed = norm.forward(pass, x);
  const Tensor projected = down.forward_without_saving_input(pass, normed);
  ops::scale(context, projected, share);
  const Tensor gates = up.forward(pass, ops::silu(context, projected.slice(1, 0, rank())));
  const Tensor input =
      ops::sum_heads(context, by_stream(ops::gated_product(context, Gate::sigmoid, gates, normed))).squeeze(1);
  ops::scale(context, input, share);
  pass.saved.push("streams", x);
  pass.saved.push("low-rank streams", projected);
  pass.saved.push("stream gates", gates);
  return {input, projected.slice(1, rank())};
}

// The norm is recomputed, since its output is as large as all the streams.
Tensor HyperConnection::backward(const Pass& pass, const Reading& gradients, const Tensor& residual) const {
  ops::Context& context = pass.context;
  const double share = 1.0 / static_cast<double>(norm.groups);
  const Tensor gates = pass.saved.pop("stream gates");
  const Tensor projected = pass.saved.pop("low-rank streams");
  const Tensor x = pass.saved.pop("streams");
  const Tensor normed = norm.forward(pass, x);
  Tensor x_gradient = ops::cloned(context, in_every_stream(gradients.input)).flatten(1);
  ops::scale(context, x_gradient, share);
  // The gates' gradient takes their place.
  ops::gated_product_backward(context, Gate::sigmoid, x_gradient, gates, normed, gates, x_gradient);

  const Tensor projected_gradient = context.activations(projected.sizes());
  ops::silu_backward(context, up.backward(pass, gates), projected.slice(1, 0, rank()),
                     projected_gradient.slice(1, 0, rank()));
  if (gradients.injection_logits.defined())
    ops::copy(context, gradients.injection_logits, projected_gradient.slice(1, rank()));
  ops::scale(context, projected_gradient, share);
  ops::add(context, x_gradient, down.backward_given_input(pass, projected_gradient, normed));
  norm.backward(pass, x_gradient, x, residual);
  return x_gradient;
}

Tensor HyperResidual::forward(const Pass& pass, const Tensor& x) const {
  // Backward needs even the last layer's output, for the injection logits' gradient.
  const Pass computing = pass.with_only_saving(false);
  Tensor streams = x;
  for (const auto& [connection, layer] : branches) {
    const auto [input, logits] = connection.forward(computing, streams);
    const Tensor output = layer->forward(computing, input);
    pass.saved.push("branch output", output);
    pass.saved.push("injection logits", logits);
    const Tensor injected = ops::gated_heads(pass.context, logits, connection.in_every_stream(output)).flatten(1);
    ops::scale(pass.context, injected, 2);
    ops::add(pass.context, injected, streams);
    streams = injected;
  }
  return streams;
}

Tensor HyperResidual::backward(const Pass& pass, const Tensor& gradient) const {
  ops::Context& context = pass.context;
  Tensor streams = gradient;
  for (const auto& [connection, layer] : branches | std::views::reverse) {
    const Tensor logits = pass.saved.pop("injection logits");
    const Tensor logits_gradient = context.activations(logits.sizes());
    Tensor injected = ops::cloned(context, connection.by_stream(streams));
    ops::scale(context, injected, 2);
    ops::gated_heads_backward(context, injected, logits, connection.in_every_stream(pass.saved.pop("branch output")),
                              logits_gradient, injected);
    const Tensor output_gradient = ops::sum_heads(context, std::exchange(injected, {})).squeeze(1);
    streams = connection.backward(pass, {layer->backward(pass, output_gradient), logits_gradient}, streams);
  }
  return streams;
}

}  // namespace braid::nn
