#include "model/specs/decoder.h"

#include <ranges>

#include <fmt/ranges.h>

#include "base/json.h"

namespace braid::model {
namespace {

constexpr int64_t kMaxLayers = 4096;
constexpr int64_t kMaxHeadSize = 4096;

// A negative id counts from the end, as an index into torch's Embedding does.
int64_t read_padding_id(ConfigReader& config, int64_t vocabulary) {
  if (config.find("pad_token_id") == nullptr) return -1;
  const int64_t id = config.count("pad_token_id", {}, -vocabulary);
  if (id >= vocabulary) config.refuse("pad_token_id", "it must be below vocab_size");
  return id < 0 ? id + vocabulary : id;
}

Activation read_activation(ConfigReader& config, const char* key) {
  const std::string name = config.text(key, "silu");
  if (name == "silu" || name == "swish") return Activation::silu;
  if (name == "gelu_pytorch_tanh" || name == "gelu_new") return Activation::gelu_tanh;
  config.refuse(key, "only silu and gelu_pytorch_tanh are implemented");
}

}  // namespace

ModelConfig read_decoder(ConfigReader& config, const Architecture& architecture) {
  config.refuse_unless("rope_interleaved", false);
  config.refuse_unless("is_causal", true);
  const auto count_layers = architecture.text_architecture().count_layers;
  const int64_t layers = count_layers != nullptr ? count_layers(config) : config.count("num_hidden_layers");
  if (layers > kMaxLayers) config.refuse("num_hidden_layers", fmt::format("the limit is {}", kMaxLayers));
  ModelConfig model{.architecture = &architecture,
                    .hidden = config.count("hidden_size"),
                    .vocabulary = config.count("vocab_size"),
                    .blocks = std::vector<BlockSpec>(layers),
                    .final_norm = {.module = "norm", .epsilon = config.number("rms_norm_eps", 1e-6)},
                    .tied = config.flag("tie_word_embeddings", false),
                    .init_deviation = config.number("initializer_range", 0.02)};
  model.padding_id = read_padding_id(config, model.vocabulary);
  read_training_noise(config, model, "attention_dropout");
  return model;
}

AttentionSpec read_attention(ConfigReader& config, const ModelConfig& model, const char* head_size_key) {
  AttentionSpec attention{.query_heads = config.count("num_attention_heads")};
  attention.kv_heads = config.count("num_key_value_heads", attention.query_heads);
  if (attention.query_heads % attention.kv_heads != 0)
    config.refuse("num_key_value_heads", fmt::format("it must divide the {} attention heads", attention.query_heads));
  const int64_t size = config.count(head_size_key, model.hidden / attention.query_heads);
  if (size == 0 || size % 2 != 0 || size > kMaxHeadSize)
    config.refuse(head_size_key, fmt::format("RoPE needs an even size up to {}, not {}", kMaxHeadSize, size));
  attention.head_size = size;
  attention.rope = read_rope(config, model.architecture->text_architecture().rope, size);
  return attention;
}

AttentionSpec read_attention_with_bias(ConfigReader& config, const ModelConfig& model) {
  AttentionSpec attention = read_attention(config, model);
  attention.qkv_bias = config.flag("attention_bias", false);
  attention.out_bias = attention.qkv_bias;
  return attention;
}

std::vector<AttentionSpec> read_layer_types(ConfigReader& config, const ModelConfig& model, const AttentionSpec& full,
                                            int64_t window, const std::function<bool(int64_t)>& slides_by_default) {
  AttentionSpec sliding = full;
  sliding.scores.window = window;
  if (const RopeRules& rules = model.architecture->text_architecture().rope; rules.by_layer_type())
    sliding.rope = read_sliding_rope(config, rules, full.head_size);

  const std::vector<std::string> types = config.texts("layer_types");
  if (!types.empty() && std::ssize(types) != model.layers())
    config.refuse("layer_types", "it must have one entry for each layer");
  std::vector<AttentionSpec> layers;
  for (int64_t layer = 0; layer < model.layers(); ++layer) {
    const bool slides = types.empty() ? slides_by_default(layer) : types[layer] == "sliding_attention";
    if (!types.empty() && (slides ? window == 0 : types[layer] != "full_attention"))
      config.refuse("layer_types", "only full_attention, and sliding_attention with a window in use, are implemented");
    layers.push_back(slides ? sliding : full);
  }
  return layers;
}

std::vector<LayerSpec> read_layers(ConfigReader& config, const ModelConfig& model, const NamedLayers& known,
                                   const std::function<std::string(int64_t)>& by_default, const char* key) {
  const std::vector<std::string> types = config.texts(key);
  if (!types.empty() && std::ssize(types) != model.layers())
    config.refuse(key, "it must have one entry for each layer");
  const std::map<std::string, std::string> older_names{{"attention", "full_attention"}, {"mamba", "linear_attention"}};
  std::vector<LayerSpec> layers;
  for (int64_t layer = 0; layer < model.layers(); ++layer) {
    const std::string type = types.empty() ? by_default(layer) : types[layer];
    const auto found = known.find(older_names.contains(type) ? older_names.at(type) : type);
    if (found == known.end())
      config.refuse(key, fmt::format("only {} are implemented", fmt::join(std::views::keys(known), " and ")));
    layers.push_back(found->second());
  }
  return layers;
}

void refuse_step_limits(ConfigReader& config, const char* key) {
  // This is how transformers writes an infinity.
  const Json infinity{{"__float__", "Infinity"}};
  config.refuse_unless(key, Json::array({0, infinity}));
}

int64_t read_conv_taps(ConfigReader& config, const char* key, int64_t fallback) {
  const int64_t taps = config.count(key, fallback, 2);
  if (taps > kMostTaps) config.refuse(key, fmt::format("the limit is {}", kMostTaps));
  return taps;
}

MlpSpec read_mlp(ConfigReader& config, const char* activation_key, const char* size_key) {
  return {.intermediate = config.count(size_key), .activation = read_activation(config, activation_key)};
}

void read_training_noise(ConfigReader& config, ModelConfig& model, const char* key) {
  if (config.number(key, 0) != 0) model.training_noise.emplace_back(key);
}

NormSpec norm_named(const ModelConfig& model, std::string module) {
  NormSpec norm = model.final_norm;
  norm.module = std::move(module);
  return norm;
}

BlockSpec pre_norm_block(const ModelConfig& model, LayerSpec mixer, LayerSpec mlp) {
  return {{.pre_norm = norm_named(model, "input_layernorm"), .layer = std::move(mixer)},
          {.pre_norm = norm_named(model, "post_attention_layernorm"), .layer = std::move(mlp)}};
}

}  // namespace braid::model
