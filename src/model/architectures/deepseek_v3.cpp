// DeepSeek-V3 has latent attention, and after its first few layers a mixture of experts with a shared expert.

#include "model/specs/decoder.h"
#include "model/specs/moe_config.h"

namespace braid::model {
namespace {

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

MoeSpec read_moe(ConfigReader& config) {
  config.refuse_unless_text("scoring_func", "sigmoid");
  config.refuse_unless_text("topk_method", "noaux_tc");
  config.refuse_unless_number("moe_layer_freq", 1);
  RoutingRule rule = read_routing_rule(config, "n_routed_experts", 256);
  rule.sigmoid = true;
  rule.normalised = config.flag("norm_topk_prob", true);
  rule.scale = config.positive("routed_scaling_factor");
  read_expert_groups(config, rule);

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

void describe(ConfigReader& config, ModelConfig& model) {
  const LatentAttentionSpec attention = read_latent_attention(config, model);
  const MlpSpec mlp = read_mlp(config);
  const MoeSpec moe = read_moe(config);
  const int64_t first_sparse = config.count("first_k_dense_replace", 3, 0);
  for (int64_t layer = 0; layer < model.layers(); ++layer)
    model.blocks[layer] = pre_norm_block(model, attention, layer >= first_sparse ? LayerSpec(moe) : mlp);
  model.prediction_blocks = std::min(config.count("num_nextn_predict_layers", 1, 0), model.layers());
}

}  // namespace

extern const Architecture kDeepseekV3{
    .model_type = "deepseek_v3",
    .class_name = "DeepseekV3ForCausalLM",
    .defaults = R"({"num_key_value_heads": 128, "q_lora_rank": 1536, "kv_lora_rank": 512, "qk_nope_head_dim": 128,
                    "qk_rope_head_dim": 64, "v_head_dim": 128, "num_experts_per_tok": 8, "n_group": 8, "topk_group": 4,
                    "routed_scaling_factor": 2.5, "moe_intermediate_size": 2048})",
    .describe = describe,
};

}  // namespace braid::model
