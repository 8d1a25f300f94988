#include "model/architectures/model_config.h"

#include "base/json.h"
#include "model/architectures/architectures.h"
#include "model/architectures/rope_config.h"

namespace braid::model {
namespace {

constexpr int64_t kMaxLayers = 4096;

void read_heads(ConfigReader& reader, ModelConfig& config) {
  const Architecture& architecture = *config.architecture;
  config.query_heads = reader.count("num_attention_heads");
  const bool own_default = architecture.default_kv_heads > 0 && !reader.is_null("num_key_value_heads");
  config.kv_heads =
      reader.count("num_key_value_heads", own_default ? architecture.default_kv_heads : config.query_heads);
  if (config.query_heads % config.kv_heads != 0) {
    reader.refuse("num_key_value_heads", fmt::format("it must divide the {} attention heads", config.query_heads));
  }
  const int64_t even_share = config.hidden / config.query_heads;
  config.head_size = reader.count(architecture.head_size_key,
                                  architecture.default_head_size > 0 ? architecture.default_head_size : even_share);
  if (config.head_size == 0 || config.head_size % 2 != 0 || config.head_size > 4096) {
    reader.refuse(architecture.head_size_key,
                  fmt::format("RoPE needs an even size up to 4096, not {}", config.head_size));
  }
}

Shape read_fp8_block(ConfigReader& reader) {
  if (reader.find("quantization_config") == nullptr) return {};
  ConfigReader section = reader.section("quantization_config");
  const Json* block = section.find("weight_block_size");
  if (section.text("quant_method", "") != "fp8" || block == nullptr) {
    reader.refuse("quantization_config",
                  "quantised checkpoints cannot be read, but for block-scaled fp8, so use the original model");
  }
  section.refuse_unless("fmt", "e4m3");
  section.refuse_unless("activation_scheme", "dynamic");
  Shape sizes = section.counts("weight_block_size");
  if (sizes.size() != 2) section.refuse("weight_block_size", "it must be two numbers: rows and columns");
  return sizes;
}

void refuse_what_is_not_implemented(ConfigReader& reader, const Architecture& architecture) {
  if (reader.text("hidden_act", "silu") != "swish") reader.refuse_unless("hidden_act", "silu");
  reader.refuse_unless("rope_interleaved", false);
  reader.refuse_unless("is_causal", true);
  reader.refuse_unless("architectures", Json::array({architecture.class_name}));
}

}  // namespace

Json overridden(Json config, const Json& overrides) {
  const auto overrides_any = [&](std::initializer_list<const char*> keys) {
    return std::ranges::any_of(keys, [&](const char* key) { return overrides.contains(key); });
  };
  if (overrides_any({"rope_theta", "rope_scaling", "rope_parameters"})) use_old_rope_spelling(config);
  if (overrides.contains("rope_parameters")) config.erase("rope_scaling");
  for (const char* section : {"rope_scaling", "rope_parameters"}) {
    if (overrides.contains(section) && overrides[section].contains("rope_theta")) config.erase("rope_theta");
  }
  if (overrides_any({"num_hidden_layers", "use_sliding_window", "max_window_layers"})) config.erase("layer_types");
  if (overrides.contains("no_rope_layer_interval")) config.erase("no_rope_layers");
  if (overrides_any({"num_experts", "n_routed_experts"})) config.erase("num_local_experts");
  if (overrides.contains("num_local_experts")) {
    for (const char* other_name : {"num_experts", "n_routed_experts"}) config.erase(other_name);
  }
  // transformers derives these fields when it saves a config, and would trust the stale values when it loads one.
  if (overrides_any({"qk_rope_head_dim"})) config.erase("head_dim");
  if (overrides_any({"qk_rope_head_dim", "qk_nope_head_dim"})) config.erase("qk_head_dim");
  if (overrides.contains("model_type")) config.erase("architectures");
  config.update(overrides);
  return config;
}

ModelConfig read_model_config(ConfigReader& reader) {
  ModelConfig config{.architecture = &find_architecture(reader)};
  refuse_what_is_not_implemented(reader, *config.architecture);
  config.fp8_block = read_fp8_block(reader);
  config.layers = reader.count("num_hidden_layers");
  if (config.layers > kMaxLayers) reader.refuse("num_hidden_layers", fmt::format("the limit is {}", kMaxLayers));
  config.hidden = reader.count("hidden_size");
  config.intermediate = reader.count("intermediate_size");
  config.vocabulary = reader.count("vocab_size");
  read_heads(reader, config);
  config.windows.assign(config.layers, 0);
  config.rotates.assign(config.layers, true);
  config.moe.in_layer.assign(config.layers, false);
  config.rope = read_rope(reader, config.head_size);
  config.norm_epsilon = reader.number("rms_norm_eps", config.architecture->default_epsilon);
  config.tied = reader.flag("tie_word_embeddings", false);
  config.init_deviation = reader.number("initializer_range", 0.02);
  config.attention_dropout = reader.number("attention_dropout", 0);
  if (reader.find("pad_token_id") != nullptr) {
    // A negative id counts from the end, as an index into torch's Embedding does.
    config.padding_id = reader.count("pad_token_id", {}, -config.vocabulary);
    if (config.padding_id >= config.vocabulary) reader.refuse("pad_token_id", "it must be below vocab_size");
    if (config.padding_id < 0) config.padding_id += config.vocabulary;
  }
  config.architecture->read_own_fields(reader, config);
  return config;
}

}  // namespace braid::model
