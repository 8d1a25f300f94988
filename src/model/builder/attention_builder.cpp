#include "model/builder/attention_builder.h"

#include "base/error.h"
#include "model/layers/latent_attention.h"

namespace braid::model {

size_t AttentionBuilder::table_of(const RopeFrequencies& frequencies) {
  const size_t index = std::ranges::find(ropes_, frequencies) - ropes_.begin();
  if (index == ropes_.size()) ropes_.push_back(frequencies);
  return index;
}

void AttentionBuilder::set_rope(nn::AttentionMixer& layer, const RopeFrequencies& frequencies) {
  layer.rope_table = table_of(frequencies);
  // A long sequence's keys are rotated differently from its first token on.
  if (frequencies.depends_on_length()) layer.longest_forked_sequence = frequencies.long_after;
}

void AttentionBuilder::share_keys_and_values(nn::Attention& layer) {
  const ActivationSpec shared{layer.shared_as, 2 * layer.kv_heads * layer.head_size};
  if (layer.source == KeysAndValues::of_earlier_layer) {
    weights_.layout.add_input(shared);
  } else {
    weights_.layout.add_output(shared);
  }
  const auto [owner, is_first] = cache_owners_.try_emplace({layer.shared_as, weights_.layout.stage()}, &layer);
  if (!is_first) layer.cache_owner = owner->second;
}

std::unique_ptr<nn::Layer> AttentionBuilder::build(const std::string& module, const AttentionSpec& spec) {
  const int64_t hidden = weights_.config.hidden;
  const int64_t queries = spec.query_heads * spec.head_size;
  const int64_t keys = spec.kv_heads * spec.head_size;
  expect(spec.source != KeysAndValues::one_projection || spec.value_norm_epsilon,
         "values that are projected with the keys have a norm, which copies them");
  auto layer = std::make_unique<nn::Attention>();
  layer->query_heads = spec.query_heads;
  layer->kv_heads = spec.kv_heads;
  layer->head_size = spec.head_size;
  layer->scores = spec.scores;
  if (const std::optional<TowerSpec>& tower = weights_.config.tower) {
    const bool slides = spec.scores.window > 0;
    if (tower->seeing_whole_images == TowerSpec::all_layers ||
        (tower->seeing_whole_images == TowerSpec::sliding_layers && slides))
      layer->scores.sight = Sight::whole_images;
  }
  layer->output_gate = spec.output_gate;
  layer->source = spec.source;
  layer->shared_as = spec.shared_as;
  std::vector<int64_t> widths(1 + projections_for(spec.source), keys);
  widths[0] = spec.output_gate == OutputGate::per_element ? 2 * queries : queries;
  if (spec.output_gate == OutputGate::per_head) widths.push_back(spec.query_heads);
  if (spec.rope) set_rope(*layer, spec.rope->frequencies);
  if (spec.query_rope) layer->query_rope_table = table_of(*spec.query_rope);
  layer->qkv_projection = weights_.linear(projections_of(module, spec.qkv_modules, widths), hidden, spec.qkv_bias);
  layer->out_projection = weights_.linear({{module + "." + spec.out_module, hidden}}, queries, spec.out_bias);
  if (const std::optional<QkNormSpec>& norms = spec.qk_norm) {
    layer->q_norm = weights_.norm(module, norms->q, norms->across_heads ? queries : spec.head_size);
    if (spec.source != KeysAndValues::of_earlier_layer)
      layer->k_norm = weights_.norm(module, norms->k, norms->across_heads ? keys : spec.head_size);
  }
  if (spec.value_norm_epsilon) layer->v_norm = {.epsilon = *spec.value_norm_epsilon, .bare_size = spec.head_size};
  if (spec.has_sinks) {
    layer->sinks = weights_.layout.add_exact(
        {module + ".sinks", TensorKind::small, {spec.query_heads}, {Init::normal, weights_.config.init_deviation}},
        weights_.role(module));
  }
  if (!spec.shared_as.empty()) share_keys_and_values(*layer);
  return layer;
}

std::unique_ptr<nn::Layer> AttentionBuilder::build(const std::string& module, const LatentAttentionSpec& spec) {
  const LatentSizes& sizes = spec.sizes;
  auto layer = std::make_unique<nn::LatentAttention>();
  layer->query_heads = spec.heads;
  layer->kv_heads = spec.heads;
  layer->head_size = sizes.padded();
  layer->sizes = sizes;
  set_rope(*layer, spec.rope.frequencies);
  const int64_t queries = spec.heads * sizes.query();
  const Projection to_kv{module + ".kv_a_proj_with_mqa", sizes.kv_rank + sizes.rotated};
  if (sizes.query_rank > 0) {
    layer->to_latents =
        weights_.linear({{module + ".q_a_proj", sizes.query_rank}, to_kv}, weights_.config.hidden, spec.bias);
    layer->query_norm = weights_.norm(module, {"q_a_layernorm", spec.norm_epsilon}, sizes.query_rank);
    layer->to_queries = weights_.linear({{module + ".q_b_proj", queries}}, sizes.query_rank, false);
  } else {
    layer->to_latents = weights_.linear({{module + ".q_proj", queries}, to_kv}, weights_.config.hidden, false);
  }
  layer->kv_norm = weights_.norm(module, {"kv_a_layernorm", spec.norm_epsilon}, sizes.kv_rank);
  layer->to_keys_and_values =
      weights_.linear({{module + ".kv_b_proj", spec.heads * (sizes.plain + sizes.value)}}, sizes.kv_rank, false);
  layer->out_projection =
      weights_.linear({{module + ".o_proj", weights_.config.hidden}}, spec.heads * sizes.value, spec.bias);
  return layer;
}

}  // namespace braid::model
