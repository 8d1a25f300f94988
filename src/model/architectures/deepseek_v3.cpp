// DeepSeek-V3 has latent attention, and after its first few layers a mixture of experts with a shared expert.

#include "model/architectures/deepseek_v3.h"

#include "model/specs/moe_config.h"

namespace braid::model {
namespace deepseek {

LatentAttentionSpec read_latent_attention(ConfigReader& config, const ModelConfig& model) {
  const AttentionSpec rotated = read_attention(config, model, "qk_rope_head_dim");
  if (rotated.kv_heads != rotated.query_heads)
    config.refuse("num_key_value_heads", "latent attention has a key for each attention head");
  config.refuse_unless_number("head_dim", rotated.head_size);

  LatentSizes sizes{.query_rank = config.count("q_lora_rank", 0),
                    .kv_rank = config.count("kv_lora_rank"),
                    .plain = config.count("qk_nope_head_dim"),
                    .rotated = rotated.head_size,
                    .value = config.count("v_head_dim"),
                    .interleaved = config.flag("rope_interleave", true)};
  sizes.score_scale = rotated.rope->score_gain / std::sqrt(sizes.query());
  config.refuse_unless_number("qk_head_dim", sizes.query());

  const bool bias = config.flag("attention_bias", false);
  if (sizes.query_rank == 0 && bias) config.refuse("attention_bias", "that needs a q_lora_rank");
  // transformers uses this epsilon for the latents' norms, whatever the config says.
  return {.heads = rotated.query_heads, .sizes = sizes, .rope = *rotated.rope, .norm_epsilon = 1e-6, .bias = bias};
}

MoeSpec read_moe(ConfigReader& config, int64_t default_experts, double default_scale) {
  config.refuse_unless_text("scoring_func", "sigmoid");
  config.refuse_unless_text("topk_method", "noaux_tc");
  config.refuse_unless_number("moe_layer_freq", 1);
  const RoutingRule rule = read_grouped_routing(config, default_experts, default_scale);

  MlpSpec expert = read_mlp(config);
  expert.intermediate = config.count("moe_intermediate_size");
  MlpSpec shared = expert;
  shared.module = "shared_experts";
  shared.intermediate *= config.count("n_shared_experts", 1);
  return {.rule = rule,
          .expert = expert,
          .router_bias = "gate.e_score_correction_bias",
          .balance_coefficient = config.number("router_aux_loss_coef", config.number("aux_loss_alpha", 0)),
          .shared = shared};
}

void read_prediction_blocks(ConfigReader& config, ModelConfig& model) {
  const int64_t blocks = config.count("num_nextn_predict_layers", config.count("num_mtp_layers", 1, 0), 0);
  model.prediction_blocks = std::min(blocks, model.layers());
}

GgufMap gguf(ConfigReader& config, const ModelConfig& model) {
  const LatentAttentionSpec& attention = *model.first<LatentAttentionSpec>();
  if (attention.bias) config.refuse("attention_bias", "llama.cpp's deepseek2 has no biases");
  if (!attention.sizes.interleaved) config.refuse("rope_interleave", "llama.cpp's deepseek2 needs it to be true");
  if (model.first<MoeSpec>() == nullptr) config.refuse("first_k_dense_replace", "llama.cpp's deepseek2 needs experts");
  if (std::abs(attention.rope.frequencies.amplitude - 1) > 1e-6)
    config.refuse("rope_parameters", "llama.cpp's deepseek2 needs mscale to equal mscale_all_dim");
  if (attention.sizes.query_rank > 0 && (model.layers() == 26 || model.layers() == 27))
    config.refuse("q_lora_rank", "llama.cpp's deepseek2 expects none in a model of 26 or 27 layers");
  if (model.final_norm.epsilon > 1e-5) config.refuse("rms_norm_eps", "llama.cpp would use it for the latents too");
  return {.architecture = "deepseek2",
          .modules = {{"self_attn.q_a_proj", "attn_q_a"},
                      {"self_attn.q_a_layernorm", "attn_q_a_norm"},
                      {"self_attn.q_b_proj", "attn_q_b"},
                      {"self_attn.kv_a_proj_with_mqa", "attn_kv_a_mqa"},
                      {"self_attn.kv_a_layernorm", "attn_kv_a_norm"},
                      {"self_attn.kv_b_proj", "attn_kv_b"}},
          .counts_shared_experts = true};
}

void read_blocks(ConfigReader& config, ModelConfig& model, const LayerSpec& attention, const MoeSpec& moe,
                 int64_t usual_dense_layers) {
  const MlpSpec mlp = read_mlp(config);
  const int64_t first_sparse = config.count("first_k_dense_replace", usual_dense_layers, 0);
  for (int64_t layer = 0; layer < model.layers(); ++layer)
    model.blocks[layer] = pre_norm_block(model, attention, layer >= first_sparse ? LayerSpec(moe) : mlp);
  read_prediction_blocks(config, model);
}

}  // namespace deepseek

namespace {

void describe(ConfigReader& config, ModelConfig& model) {
  const LatentAttentionSpec attention = deepseek::read_latent_attention(config, model);
  deepseek::read_blocks(config, model, attention, deepseek::read_moe(config, 256, 2.5), 3);
}

}  // namespace

extern const Architecture kDeepseekV3{
    .model_type = "deepseek_v3",
    .class_name = "DeepseekV3ForCausalLM",
    .defaults = R"({"num_key_value_heads": 128, "q_lora_rank": 1536, "kv_lora_rank": 512, "qk_nope_head_dim": 128,
                    "qk_rope_head_dim": 64, "v_head_dim": 128, "num_experts_per_tok": 8, "n_group": 8, "topk_group": 4,
                    "moe_intermediate_size": 2048})",
    .describe = describe,
    .gguf = deepseek::gguf,
};

}  // namespace braid::model
