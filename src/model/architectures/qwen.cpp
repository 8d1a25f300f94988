// Qwen2 is Llama with biases on the queries, keys and values, and Qwen3 has QK-norm in their place. Each also comes as
// a mixture of experts.

#include <fmt/format.h>

#include "model/architectures/vision_towers.h"
#include "model/specs/decoder.h"
#include "model/specs/moe_config.h"

namespace braid::model {
namespace {

int64_t read_window(ConfigReader& config) {
  return config.flag("use_sliding_window", false) ? config.count("sliding_window", 0) : 0;
}

AttentionSpec read_qwen3_attention(ConfigReader& config, const ModelConfig& model) {
  AttentionSpec attention = read_attention_with_bias(config, model);
  attention.qk_norm = {.q = norm_named(model, "q_norm"), .k = norm_named(model, "k_norm")};
  return attention;
}

// The layers from max_window_layers on have the sliding window.
void describe_dense(ConfigReader& config, ModelConfig& model, const AttentionSpec& full) {
  const int64_t first_sliding = config.count("max_window_layers", 28, 0);
  const std::vector<AttentionSpec> attention =
      read_layer_types(config, model, full, read_window(config), [&](int64_t layer) { return layer >= first_sliding; });
  const MlpSpec mlp = read_mlp(config);
  for (int64_t layer = 0; layer < model.layers(); ++layer)
    model.blocks[layer] = pre_norm_block(model, attention[layer], mlp);
}

void describe_qwen2(ConfigReader& config, ModelConfig& model) {
  AttentionSpec attention = read_attention(config, model);
  attention.qkv_bias = true;
  describe_dense(config, model, attention);
}

void describe_qwen3(ConfigReader& config, ModelConfig& model) {
  describe_dense(config, model, read_qwen3_attention(config, model));
}

void describe_sparse(ConfigReader& config, ModelConfig& model, const std::vector<AttentionSpec>& attention,
                     const MoeSpec& moe) {
  const std::vector<LayerSpec> mlps = read_sparse_layers(config, model.layers(), moe);
  for (int64_t layer = 0; layer < model.layers(); ++layer)
    model.blocks[layer] = pre_norm_block(model, attention[layer], mlps[layer]);
}

void describe_qwen2_moe(ConfigReader& config, ModelConfig& model) {
  AttentionSpec full = read_attention(config, model);
  full.qkv_bias = config.flag("qkv_bias", true);
  const int64_t end = config.count("max_window_layers", 28, 0);
  const auto slides = [&](int64_t layer) { return layer % 2 == 0 && layer < end; };
  const MoeSpec moe = read_qwen_moe(config, 60, true);
  describe_sparse(config, model, read_layer_types(config, model, full, read_window(config), slides), moe);
}

void describe_qwen3_moe(ConfigReader& config, ModelConfig& model) {
  AttentionSpec attention = read_qwen3_attention(config, model);
  attention.scores.window = read_window(config);
  describe_sparse(config, model, std::vector(model.layers(), attention), read_qwen_moe(config, 128, false));
}

// Qwen3-VL's decoders never have a window.
void describe_vl(ConfigReader& config, ModelConfig& model) {
  std::ranges::fill(model.blocks, pre_norm_block(model, read_qwen3_attention(config, model), read_mlp(config)));
}

void describe_vl_moe(ConfigReader& config, ModelConfig& model) {
  MoeSpec moe = read_qwen_moe(config, 60, false);
  moe.rule.normalised = true;
  moe.is_stacked_in_files = true;
  moe.may_have_inputs_first = true;
  moe.in_target_modules = false;
  describe_sparse(config, model, std::vector(model.layers(), read_qwen3_attention(config, model)), moe);
}

GgufMap gguf_of_qwen2(ConfigReader& config, const ModelConfig& model) {
  const AttentionSpec& attention = *model.first<AttentionSpec>();
  if (attention.query_heads * attention.head_size != model.hidden)
    config.refuse("head_dim", "llama.cpp's qwen2 needs heads that add up to hidden_size");
  return {.architecture = "qwen2"};
}

GgufMap gguf_of_qwen3(ConfigReader& config, const ModelConfig& model) {
  if (model.first<AttentionSpec>()->out_bias) config.refuse("attention_bias", "llama.cpp's qwen3 has no output bias");
  return {.architecture = "qwen3"};
}

GgufMap gguf_of_vl(ConfigReader& config, const ModelConfig& model) {
  GgufMap map = gguf_of_qwen3(config, model);
  map.architecture += "vl";
  map.has_three_position_axes = true;
  return map;
}

GgufMap with_experts(GgufMap map, ConfigReader& config, const ModelConfig& model, bool normalises) {
  map.architecture += "moe";
  if (model.first<MlpSpec>() != nullptr)
    config.refuse("mlp_only_layers", fmt::format("llama.cpp's {} needs experts in every layer", map.architecture));
  if (model.first<MoeSpec>()->rule.normalised != normalises)
    config.refuse("norm_topk_prob", fmt::format("llama.cpp's {} takes it to be {}", map.architecture, normalises));
  return map;
}

GgufMap gguf_of_qwen2_moe(ConfigReader& config, const ModelConfig& model) {
  return with_experts(gguf_of_qwen2(config, model), config, model, false);
}

GgufMap gguf_of_vl_moe(ConfigReader& config, const ModelConfig& model) {
  return with_experts(gguf_of_vl(config, model), config, model, true);
}

GgufMap gguf_of_qwen3_moe(ConfigReader& config, const ModelConfig& model) {
  return with_experts(gguf_of_qwen3(config, model), config, model, true);
}

}  // namespace

extern const Architecture kQwen2{
    .model_type = "qwen2",
    .class_name = "Qwen2ForCausalLM",
    .defaults = R"({"num_key_value_heads": 32, "sliding_window": 4096})",
    .describe = describe_qwen2,
    .gguf = gguf_of_qwen2,
};

extern const Architecture kQwen3{
    .model_type = "qwen3",
    .class_name = "Qwen3ForCausalLM",
    .defaults = R"({"num_key_value_heads": 32, "head_dim": 128, "sliding_window": 4096})",
    .describe = describe_qwen3,
    .gguf = gguf_of_qwen3,
};

extern const Architecture kQwen2Moe{
    .model_type = "qwen2_moe",
    .class_name = "Qwen2MoeForCausalLM",
    .defaults = R"({"num_key_value_heads": 16, "sliding_window": 4096, "num_experts_per_tok": 4,
                    "moe_intermediate_size": 1408, "shared_expert_intermediate_size": 5632})",
    .describe = describe_qwen2_moe,
    .gguf = gguf_of_qwen2_moe,
};

extern const Architecture kQwen3Moe{
    .model_type = "qwen3_moe",
    .class_name = "Qwen3MoeForCausalLM",
    .defaults = R"({"num_key_value_heads": 4, "sliding_window": 4096, "num_experts_per_tok": 8,
                    "moe_intermediate_size": 768})",
    .describe = describe_qwen3_moe,
    .gguf = gguf_of_qwen3_moe,
};

const Architecture kQwen3VlText{
    .model_type = "qwen3_vl_text",
    .defaults = R"({"num_key_value_heads": 32, "head_dim": 128, "max_position_embeddings": 128000})",
    .rope = {.theta = 500000},
    .describe = describe_vl,
    .gguf = gguf_of_vl,
};

const Architecture kQwen3VlMoeText{
    .model_type = "qwen3_vl_moe_text",
    .defaults = R"({"num_key_value_heads": 16, "num_experts_per_tok": 4, "moe_intermediate_size": 1408,
                    "max_position_embeddings": 128000})",
    .rope = {.theta = 500000},
    .describe = describe_vl_moe,
    .gguf = gguf_of_vl_moe,
};

extern const Architecture kQwen3Vl{
    .model_type = "qwen3_vl",
    .class_name = "Qwen3VLForConditionalGeneration",
    .text = &kQwen3VlText,
    .text_module = "model.language_model",
    .towers = {"visual"},
    .vision_modules = {"visual"},
    .describe_tower = describe_qwen3_vl_tower,
};

extern const Architecture kQwen3VlMoe{
    .model_type = "qwen3_vl_moe",
    .class_name = "Qwen3VLMoeForConditionalGeneration",
    .text = &kQwen3VlMoeText,
    .text_module = "model.language_model",
    .towers = {"visual"},
    .vision_modules = {"visual"},
    .describe_tower = describe_qwen3_vl_tower,
};

}  // namespace braid::model
