#include "model/layers/scan_mixer.h"

#include "backend/ops/rows.h"

namespace braid::nn {
namespace {

// Dividing a head by the root of its sum of squares plus 1e-6 is an RMSNorm with this constant weight.
ops::NormWeight unit_length_weight(ops::Context& context, int64_t size) {
  return {.values = context.zeros({size}), .epsilon = 1e-6 / size, .offset = 1 / std::sqrt(size)};
}

// `whole` has the tensors that are already there on the run's own rank.
ops::ScanTensors pair_heads(AllToAll& exchange, const HeadRun& run, const ops::ScanTensors& own_tokens,
                            const ops::ScanTensors& whole = {}) {
  return {.q = exchange.pair(run.rank, run.shared_of(own_tokens.q), whole.q),
          .k = exchange.pair(run.rank, run.shared_of(own_tokens.k), whole.k),
          .v = exchange.pair(run.rank, run.heads_of(own_tokens.v), whole.v),
          .log_decays = exchange.pair(run.rank, run.heads_of(own_tokens.log_decays), whole.log_decays),
          .strengths = exchange.pair(run.rank, run.heads_of(own_tokens.strengths), whole.strengths)};
}

void save_scan_inputs(SavedTensors& saved, const ops::ScanTensors& inputs) {
  saved.push("strengths", inputs.strengths);
  saved.push("log-decays", inputs.log_decays);
  saved.push("values", inputs.v);
  saved.push("keys", inputs.k);
  saved.push("queries", inputs.q);
}

ops::ScanTensors pop_scan_inputs(SavedTensors& saved) {
  return {saved.pop("queries"), saved.pop("keys"), saved.pop("values"), saved.pop("log-decays"),
          saved.pop("strengths")};
}

}  // namespace

MixerSpec ScanMixer::spec() const {
  return {.state_bytes = (sizes.state_elements() + conv.state_elements()) * size_of(DType::f32),
          .longest_forked_sequence = kAnyLength,
          .heads = sizes.value_heads};
}

Tensor ScanMixer::new_cache(ops::Context& context, const CacheCapacity& capacity) const {
  return context.empty({capacity.states, sizes.state_elements() + conv.state_elements()});
}

ops::ScanTensors ScanMixer::as_heads(const Projected& projected, ops::ScanTensors gates) const {
  gates.q = projected.q.unflatten(1, {sizes.key_heads, sizes.key_size});
  gates.k = projected.k.unflatten(1, {sizes.key_heads, sizes.key_size});
  gates.v = projected.v.unflatten(1, {sizes.value_heads, sizes.value_size});
  return gates;
}

ops::StepSizeInputs ScanMixer::step_inputs(const Pass& pass, const Projected& projected) const {
  return {projected.step_logits, projected.strength_logits, pass.params.weight(step_bias),
          pass.params.weight(log_rates)};
}

ops::ScanSettings ScanMixer::settings(const Pass& pass) const {
  const double scale = rule_ == ScanRule::delta ? 1 / std::sqrt(sizes.key_size) : 1;
  return {.rule = rule_, .scale = scale, .spans = pass.batch.recurrent()};
}

// The delta layer's channels are q, k and v. Mamba-2's are x, B and C, which are v, k and q.
ScanMixer::Channels ScanMixer::channels_of(const HeadRun& run) const {
  const int64_t key = run.first_shared * sizes.key_size;
  const int64_t value = run.first_head * sizes.value_size;
  if (rule_ == ScanRule::delta) return {.q = key, .k = sizes.keys() + key, .v = 2 * sizes.keys() + value};
  return {.q = sizes.values() + sizes.keys() + key, .k = sizes.values() + key, .v = value};
}

Tensor ScanMixer::mix(const Pass& pass, const Projected& projected) const {
  const ops::ScanTensors inputs = as_heads(projected, ops::scan_gates(pass.context, step_inputs(pass, projected)));
  if (pass.batch.is_divided()) return mix_over_ranks(pass, inputs).flatten(1);
  return scan_run(pass, partition_heads(sizes.value_heads, sizes.key_heads, 1)[0], inputs).flatten(1);
}

void ScanMixer::mix_backward(const Pass& pass, const Projected& projected, const Tensor& out_gradient,
                             const Projected& gradients) const {
  ops::Context& context = pass.context;
  const WeightGradients sums{conv.gradient_sums(pass), pass.params.gradient_sums(context, skip)};
  const Tensor of_heads = out_gradient.unflatten(1, {sizes.value_heads, sizes.value_size});
  const HeadRun all_heads = partition_heads(sizes.value_heads, sizes.key_heads, 1)[0];
  const ops::ScanTensors of_gates =
      pass.batch.is_divided()
          ? mix_over_ranks_backward(pass, of_heads, as_heads(gradients, {}), sums)
          : scan_run_backward(pass, all_heads, pop_scan_inputs(pass.saved), of_heads, as_heads(gradients, {}), sums);
  ops::scan_gates_backward(
      context, step_inputs(pass, projected), of_gates,
      {gradients.step_logits, gradients.strength_logits, pass.params.gradient_sums(context, step_bias),
       pass.params.gradient_sums(context, log_rates)});
}

ops::ScanTensors ScanMixer::convolve(const Pass& pass, const HeadRun& run, const ops::ScanTensors& inputs,
                                     const Tensor& states) const {
  const Channels first = channels_of(run);
  const auto convolved = [&](const Tensor& heads, int64_t first_channel) {
    return conv.forward(pass, heads.flatten(1), first_channel, states).view(heads.sizes());
  };
  return {convolved(inputs.q, first.q), convolved(inputs.k, first.k), convolved(inputs.v, first.v), inputs.log_decays,
          inputs.strengths};
}

// Under the delta rule, q and k have unit length.
ops::ScanTensors ScanMixer::normalise(const Pass& pass, ops::ScanTensors convolved) const {
  if (rule_ != ScanRule::delta) return convolved;
  const ops::NormWeight weight = unit_length_weight(pass.context, sizes.key_size);
  for (Tensor* heads : {&convolved.q, &convolved.k})
    *heads = ops::rms_norm(pass.context, heads->flatten(0, 1), weight).view(heads->sizes());
  return convolved;
}

Tensor ScanMixer::scan_run(const Pass& pass, const HeadRun& run, const ops::ScanTensors& inputs) const {
  Tensor scan_states;
  Tensor conv_states;
  if (pass.mode == Mode::decode) {
    const Tensor& states = cache(pass);
    scan_states = states.narrow(1, 0, sizes.state_elements()).unflatten(1, {sizes.value_heads, -1});
    conv_states = states.narrow(1, sizes.state_elements(), conv.state_elements());
  }
  save_scan_inputs(pass.saved, inputs);
  const ops::ScanTensors scanned = normalise(pass, convolve(pass, run, inputs, conv_states));
  Tensor out = ops::scan(pass.context, scanned, settings(pass), scan_states);
  if (skip)
    ops::add_scaled_heads(pass.context, scanned.v, pass.params.weight(skip).narrow(0, run.first_head, run.heads), out);
  return out;
}

// The convolution and the norms are recomputed, since they cost little and would double what is saved. This overwrites
// the q, k and v of `gradients`, and returns it with those of the gates.
ops::ScanTensors ScanMixer::scan_run_backward(const Pass& pass, const HeadRun& run, const ops::ScanTensors& inputs,
                                              const Tensor& out_gradient, ops::ScanTensors gradients,
                                              const WeightGradients& sums) const {
  ops::Context& context = pass.context;
  const ops::ScanTensors convolved = convolve(pass, run, inputs, {});
  const ops::ScanTensors found = ops::scan_backward(context, normalise(pass, convolved), settings(pass), out_gradient);
  if (skip)
    ops::add_scaled_heads(context, out_gradient, pass.params.weight(skip).narrow(0, run.first_head, run.heads),
                          found.v);
  if (sums.skip.defined())
    ops::add_head_products(context, out_gradient, convolved.v, sums.skip.narrow(0, run.first_head, run.heads));
  if (rule_ == ScanRule::delta) {
    const ops::NormWeight weight = unit_length_weight(context, sizes.key_size);
    ops::rms_norm_backward(context, found.q.flatten(0, 1), convolved.q.flatten(0, 1), weight, {});
    ops::rms_norm_backward(context, found.k.flatten(0, 1), convolved.k.flatten(0, 1), weight, {});
  }
  const Channels first = channels_of(run);
  conv.backward(pass, found.q.flatten(1), inputs.q.flatten(1), first.q, gradients.q.flatten(1), sums.conv);
  conv.backward(pass, found.k.flatten(1), inputs.k.flatten(1), first.k, gradients.k.flatten(1), sums.conv);
  conv.backward(pass, found.v.flatten(1), inputs.v.flatten(1), first.v, gradients.v.flatten(1), sums.conv);
  gradients.log_decays = found.log_decays;
  gradients.strengths = found.strengths;
  return gradients;
}

Tensor ScanMixer::mix_over_ranks(const Pass& pass, const ops::ScanTensors& inputs) const {
  return on_own_heads(
      pass, inputs.v.sizes(), sizes.key_heads,
      [&](AllToAll& exchange, const HeadRun& run) { return pair_heads(exchange, run, inputs); },
      [&](const HeadRun& run, const ops::ScanTensors& whole) { return scan_run(pass, run, whole); });
}

ops::ScanTensors ScanMixer::mix_over_ranks_backward(const Pass& pass, const Tensor& out_gradient,
                                                    ops::ScanTensors gradients, const WeightGradients& sums) const {
  ops::Context& context = pass.context;
  const std::vector<HeadRun> runs = partition_heads(sizes.value_heads, sizes.key_heads, pass.batch.sequence.size());
  AllToAll to_heads(pass);
  std::vector<Tensor> whole(runs.size());
  for (size_t i = 0; i < runs.size(); ++i) whole[i] = to_heads.pair(runs[i].rank, runs[i].heads_of(out_gradient));
  to_heads.to_heads();

  // A key head that several runs used gets the sum of their gradients.
  for (const Tensor& gradient : {gradients.q, gradients.k, gradients.v}) ops::clear(context, gradient);
  gradients.log_decays = context.zeros({out_gradient.size(0), sizes.value_heads});
  gradients.strengths = context.zeros({out_gradient.size(0), sizes.value_heads});
  AllToAll to_tokens(pass);
  for (size_t i = runs.size(); i-- > 0;) {
    ops::ScanTensors of_run;
    if (whole[i].defined()) {
      const ops::ScanTensors inputs = pop_scan_inputs(pass.saved);
      const auto like = [&](const Tensor& heads) { return context.activations(heads.sizes()); };
      of_run =
          scan_run_backward(pass, runs[i], inputs, whole[i], {like(inputs.q), like(inputs.k), like(inputs.v)}, sums);
    }
    pair_heads(to_tokens, runs[i], gradients, of_run);
  }
  to_tokens.to_tokens(true);
  return gradients;
}

}  // namespace braid::nn
