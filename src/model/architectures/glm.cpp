// GLM 4.5 to 4.7 have DeepSeek-V3's experts. The large models have grouped-query attention with RoPE on half of each
// head, and Flash has DeepSeek's latent attention.

#include "model/architectures/deepseek_v3.h"

namespace braid::model {
namespace {

void describe_large(ConfigReader& config, ModelConfig& model) {
  AttentionSpec attention = read_attention(config, model);
  attention.qkv_bias = config.flag("attention_bias", false);
  if (config.flag("use_qk_norm", false))
    attention.qk_norm = {.q = norm_named(model, "q_norm"), .k = norm_named(model, "k_norm")};
  deepseek::read_blocks(config, model, attention, deepseek::read_moe(config, 128, 1), 1);
}

void describe_flash(ConfigReader& config, ModelConfig& model) {
  const LatentAttentionSpec attention = deepseek::read_latent_attention(config, model);
  const NamedLayers known{{"dense", [&] { return read_mlp(config); }},
                          {"sparse", [&] { return deepseek::read_moe(config, 64, 1.8); }}};
  const std::vector<LayerSpec> mlps = read_layers(
      config, model, known, [](int64_t layer) { return layer == 0 ? "dense" : "sparse"; }, "mlp_layer_types");
  for (int64_t layer = 0; layer < model.layers(); ++layer)
    model.blocks[layer] = pre_norm_block(model, attention, mlps[layer]);
  deepseek::read_prediction_blocks(config, model);
}

GgufMap gguf_of_large(ConfigReader& config, const ModelConfig& model) {
  if (model.first<MoeSpec>() == nullptr) config.refuse("first_k_dense_replace", "llama.cpp's glm4moe needs experts");
  return {.architecture = "glm4moe",
          .modules = {{"post_attention_layernorm", "post_attention_norm"}},
          .counts_shared_experts = true};
}

GgufMap gguf_of_flash(ConfigReader& config, const ModelConfig& model) {
  const auto is_dense = [](const BlockSpec& block) { return std::holds_alternative<MlpSpec>(block.back().layer); };
  if (!std::ranges::is_partitioned(model.blocks, is_dense))
    config.refuse("mlp_layer_types", "llama.cpp's deepseek2 needs the dense layers first");
  return deepseek::gguf(config, model);
}

}  // namespace

extern const Architecture kGlm4Moe{
    .model_type = "glm4_moe",
    .class_name = "Glm4MoeForCausalLM",
    .defaults = R"({"num_key_value_heads": 8, "rms_norm_eps": 1e-5, "moe_intermediate_size": 1408,
                    "num_experts_per_tok": 8, "n_group": 1, "topk_group": 1})",
    .rope = {.partial = true, .default_partial_factor = 0.5},
    .describe = describe_large,
    .gguf = gguf_of_large,
};

extern const Architecture kGlm4MoeLite{
    .model_type = "glm4_moe_lite",
    .class_name = "Glm4MoeLiteForCausalLM",
    .defaults = R"({"num_key_value_heads": 20, "rms_norm_eps": 1e-5, "moe_intermediate_size": 1536, "q_lora_rank": 768,
                    "kv_lora_rank": 512, "qk_nope_head_dim": 192, "qk_rope_head_dim": 64, "v_head_dim": 256,
                    "num_experts_per_tok": 4, "n_group": 1, "topk_group": 1})",
    .describe = describe_flash,
    .gguf = gguf_of_flash,
};

}  // namespace braid::model
