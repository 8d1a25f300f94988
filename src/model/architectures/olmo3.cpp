// OLMo 3. A block has a norm after each of its layers and none before, and QK-norm covers all of a token's heads. Three
// layers in four have a sliding window, and the published models scale only the RoPE of the others, with YaRN.

#include "model/specs/decoder.h"

namespace braid::model {
namespace {

// The last of each so many layers is a full one, unless layer_types says otherwise.
constexpr int64_t kPeriod = 4;

void describe(ConfigReader& config, ModelConfig& model) {
  AttentionSpec full = read_attention_with_bias(config, model);
  full.qk_norm = {.q = norm_named(model, "q_norm"), .k = norm_named(model, "k_norm"), .across_heads = true};
  const auto slides = [](int64_t layer) { return (layer + 1) % kPeriod != 0; };
  const std::vector<AttentionSpec> attention =
      read_layer_types(config, model, full, config.count("sliding_window", 0), slides);
  const MlpSpec mlp = read_mlp(config);
  for (int64_t layer = 0; layer < model.layers(); ++layer) {
    model.blocks[layer] = {{.layer = attention[layer], .post_norm = norm_named(model, "post_attention_layernorm")},
                           {.layer = mlp, .post_norm = norm_named(model, "post_feedforward_layernorm")}};
  }
}

// llama.cpp runs OLMo 3 as an OLMo 2 that has a sliding window.
GgufMap gguf(ConfigReader& config, const ModelConfig& model) {
  const AttentionSpec& first = *model.first<AttentionSpec>();
  if (first.qkv_bias) config.refuse("attention_bias", "llama.cpp's olmo2 has no biases");
  if (first.query_heads * first.head_size != model.hidden)
    config.refuse("head_dim", "llama.cpp's olmo2 needs heads that add up to hidden_size");
  if (model.tied) config.refuse("tie_word_embeddings", "llama.cpp's olmo2 needs a head of its own");
  for (const AttentionSpec* layer : model.all<AttentionSpec>()) {
    if (layer->rope->theta != first.rope->theta) {
      config.refuse(config.find("rope_parameters") != nullptr ? "rope_parameters" : "rope_theta",
                    "llama.cpp's olmo2 needs the same RoPE base in the full layers as in the sliding ones");
    }
  }
  return {
      .architecture = "olmo2",
      .modules = {{"post_attention_layernorm", "post_attention_norm"}, {"post_feedforward_layernorm", "post_ffw_norm"}},
      .sliding_period = kPeriod};
}

}  // namespace

extern const Architecture kOlmo3{
    .model_type = "olmo3",
    .class_name = "Olmo3ForCausalLM",
    .defaults = R"({"rms_norm_eps": 1e-5, "sliding_window": 4096, "max_position_embeddings": 2048, "pad_token_id": 1})",
    .rope = {.theta = 5e5, .sliding_theta = 5e5},
    .describe = describe,
    .gguf = gguf,
};

}  // namespace braid::model
