#include "model/builder/recurrent_builder.h"

#include "model/layers/gated_delta_net.h"
#include "model/layers/mamba2.h"
#include "model/layers/short_conv.h"

namespace braid::model {
namespace {

nn::DepthwiseConv depthwise_conv(WeightBuilder& weights, const std::string& module, int64_t channels, int64_t taps,
                                 bool has_bias) {
  const GroupLayout::Role role = weights.role(module);
  const Init init{Init::normal, weights.config.init_deviation};
  nn::DepthwiseConv conv{
      weights.layout.add({{module + ".weight", TensorKind::small, {channels, 1, taps}, init}}, role)};
  if (has_bias) conv.bias = weights.layout.add({{module + ".bias", TensorKind::bias, {channels}}}, role);
  return conv;
}

// A scan's own weights stay in fp32. A decay is compounded over thousands of tokens, and published bf16 models store
// some of these in fp32, which would otherwise make their whole block's group fp32.
void add_scan_weights(WeightBuilder& weights, const std::string& module, nn::ScanMixer& layer) {
  const Shape per_head{layer.sizes.value_heads};
  const GroupLayout::Role role = weights.role(module);
  layer.step_bias =
      weights.layout.add_exact({module + ".dt_bias", TensorKind::bias, per_head, {Init::constant, 1}}, role);
  layer.log_rates =
      weights.layout.add_exact({module + ".A_log", TensorKind::small, per_head, {Init::uniform, 2}}, role);
}

nn::RmsNorm gated_norm(WeightBuilder& weights, const std::string& parent, int64_t size, double epsilon) {
  const std::string module = parent + ".norm";
  const TensorSpec weight{module + ".weight", TensorKind::norm, {size}, {Init::constant, 1}};
  return {weights.layout.add_exact(weight, weights.role(module)), epsilon};
}

}  // namespace

std::unique_ptr<nn::Layer> build_recurrent(WeightBuilder& weights, const std::string& module,
                                           const GatedDeltaSpec& spec) {
  const ScanSizes& sizes = spec.sizes;
  const int64_t convolved = 2 * sizes.keys() + sizes.values();
  const std::string in = module + ".in_proj_";
  const std::vector<Projection> grouped{{in + "qkvz", convolved + sizes.values()}, {in + "ba", 2 * sizes.value_heads}};
  const std::vector<Projection> separate{{in + "qkv", convolved},
                                         {in + "z", sizes.values()},
                                         {in + "b", sizes.value_heads},
                                         {in + "a", sizes.value_heads}};
  auto layer = std::make_unique<nn::GatedDeltaNet>();
  layer->sizes = sizes;
  layer->output_gate = spec.output_gate;
  layer->is_grouped_by_key_head = spec.is_grouped_by_key_head;
  layer->in_projection = weights.linear(spec.is_grouped_by_key_head ? grouped : separate, weights.config.hidden, false);
  layer->conv = depthwise_conv(weights, module + ".conv1d", convolved, spec.conv_taps, false);
  layer->conv.applies_silu = true;
  add_scan_weights(weights, module, *layer);
  layer->norm = gated_norm(weights, module, sizes.value_size, spec.norm_epsilon);
  layer->out_projection = weights.linear({{module + ".out_proj", weights.config.hidden}}, sizes.values(), false);
  return layer;
}

std::unique_ptr<nn::Layer> build_recurrent(WeightBuilder& weights, const std::string& module, const Mamba2Spec& spec) {
  const ScanSizes& sizes = spec.sizes;
  const int64_t hidden = weights.config.hidden;
  const int64_t convolved = sizes.values() + 2 * sizes.keys();
  auto layer = std::make_unique<nn::Mamba2>();
  layer->sizes = sizes;
  layer->in_projection = weights.linear({{module + ".in_proj", sizes.values() + convolved + sizes.value_heads}}, hidden,
                                        spec.projection_bias);
  layer->conv = depthwise_conv(weights, module + ".conv1d", convolved, spec.conv_taps, spec.conv_bias);
  layer->conv.applies_silu = true;
  add_scan_weights(weights, module, *layer);
  layer->skip = weights.layout.add_exact({module + ".D", TensorKind::small, {sizes.value_heads}, {Init::constant, 1}},
                                         weights.role(module));
  layer->norm = {gated_norm(weights, module, sizes.values(), spec.norm_epsilon), sizes.key_heads};
  layer->out_projection = weights.linear({{module + ".out_proj", hidden}}, sizes.values(), spec.projection_bias);
  return layer;
}

std::unique_ptr<nn::Layer> build_recurrent(WeightBuilder& weights, const std::string& module,
                                           const ShortConvSpec& spec) {
  const int64_t hidden = weights.config.hidden;
  auto layer = std::make_unique<nn::ShortConv>();
  layer->in_projection = weights.linear({{module + ".in_proj", 3 * hidden}}, hidden, spec.bias);
  layer->conv = depthwise_conv(weights, module + ".conv", hidden, spec.conv_taps, spec.bias);
  layer->out_projection = weights.linear({{module + ".out_proj", hidden}}, hidden, spec.bias);
  return layer;
}

}  // namespace braid::model
