#include "model/layers/short_conv.h"

#include "backend/ops/glu.h"
#include "model/layers/head_exchange.h"

namespace braid::nn {
namespace {

// Exchanges this rank's tokens of all channels for all tokens of its channels, calls `work` on those and their first
// channel's index, and exchanges the result back.
Tensor on_own_channels(const Pass& pass, const Tensor& x, const std::function<Tensor(const Tensor&, int64_t)>& work) {
  if (!pass.batch.is_divided()) return work(x, 0);
  return on_own_heads(
      pass, x.sizes(), x.size(1),
      [&](AllToAll& exchange, const HeadRun& run) { return exchange.pair(run.rank, run.heads_of(x)); },
      [&](const HeadRun& run, const Tensor& whole) { return work(whole, run.first_head); });
}

}  // namespace

MixerSpec ShortConv::spec() const {
  return {.state_bytes = conv.state_elements() * size_of(DType::f32),
          .longest_forked_sequence = kAnyLength,
          .heads = conv.channels()};
}

Tensor ShortConv::new_cache(ops::Context& context, const CacheCapacity& capacity) const {
  return context.empty({capacity.states, conv.state_elements()});
}

Tensor ShortConv::forward(const Pass& pass, const Tensor& x) const {
  const Tensor projected = in_projection.forward(pass.with_only_saving(false), x);
  const std::vector<Tensor> parts = projected.chunk(3, 1);
  const Tensor mixed = mix(pass, ops::gated_product(pass.context, Gate::linear, parts[0], parts[2]));
  Tensor y = out_projection.forward_without_saving_input(
      pass, ops::gated_product(pass.context, Gate::linear, parts[1], mixed));
  pass.saved.push("projected", projected);
  pass.saved.push("convolution output", mixed);
  return y;
}

Tensor ShortConv::backward(const Pass& pass, const Tensor& gradient) const {
  ops::Context& context = pass.context;
  const Tensor mixed = pass.saved.pop("convolution output");
  const Tensor projected = pass.saved.pop("projected");
  const std::vector<Tensor> parts = projected.chunk(3, 1);
  const Tensor mixed_gradient = out_projection.backward_given_input(
      pass, gradient,
      out_projection.is_trainable() ? ops::gated_product(context, Gate::linear, parts[1], mixed) : Tensor());
  const Tensor projected_gradient = context.activations(projected.sizes());
  const std::vector<Tensor> gradients = projected_gradient.chunk(3, 1);
  ops::gated_product_backward(context, Gate::linear, mixed_gradient, parts[1], mixed, gradients[1], mixed_gradient);
  ops::gated_product_backward(context, Gate::linear, mix_backward(pass, mixed_gradient), parts[0], parts[2],
                              gradients[0], gradients[2]);
  return in_projection.backward(pass, projected_gradient);
}

Tensor ShortConv::mix(const Pass& pass, const Tensor& x) const {
  return on_own_channels(pass, x, [&](const Tensor& input, int64_t first_channel) {
    pass.saved.push("convolution input", input);
    return conv.forward(pass, input, first_channel, pass.mode == Mode::decode ? cache(pass) : Tensor());
  });
}

Tensor ShortConv::mix_backward(const Pass& pass, const Tensor& gradient) const {
  const ops::Conv sums = conv.gradient_sums(pass);
  return on_own_channels(pass, gradient, [&](const Tensor& out_gradient, int64_t first_channel) {
    Tensor input_gradient = pass.context.activations(out_gradient.sizes());
    conv.backward(pass, out_gradient, pass.saved.pop("convolution input"), first_channel, input_gradient, sums);
    return input_gradient;
  });
}

}  // namespace braid::nn
