// Granite 4. A layer is Mamba-2 or attention, which may have no RoPE. Its MLP may have experts beside it. Constants
// scale the embedding, the scores, each residual branch and the logits.

#include "model/specs/decoder.h"
#include "model/specs/moe_config.h"

namespace braid::model {
namespace {

Mamba2Spec read_mamba(ConfigReader& config, const ModelConfig& model) {
  config.refuse_unless_text("hidden_act", "silu");
  refuse_step_limits(config);
  const int64_t values = config.count("mamba_expand", 2) * model.hidden;
  const int64_t heads = config.count("mamba_n_heads", 128);
  const int64_t groups = config.count("mamba_n_groups", 1);
  if (values % heads != 0) config.refuse("mamba_n_heads", "it must divide mamba_expand x hidden_size");
  if (heads % groups != 0) config.refuse("mamba_n_groups", "it must divide mamba_n_heads");
  return {.sizes = {.key_heads = groups,
                    .value_heads = heads,
                    .key_size = config.count("mamba_d_state", 256),
                    .value_size = values / heads},
          .conv_taps = read_conv_taps(config, "mamba_d_conv", 4),
          .norm_epsilon = model.final_norm.epsilon,
          .conv_bias = config.flag("mamba_conv_bias", true),
          .projection_bias = config.flag("mamba_proj_bias", false)};
}

LayerSpec read_mlp_and_experts(ConfigReader& config) {
  MlpSpec mlp = read_mlp(config, "hidden_act", "shared_intermediate_size");
  mlp.module = "shared_mlp";
  mlp.gate_up_modules = {"input_linear"};
  mlp.down_module = "output_linear";
  RoutingRule rule = read_routing_rule(config, "num_local_experts", 0);
  if (rule.experts == 0) return mlp;
  // A softmax over the chosen experts equals one over all of them that is normalised again.
  rule.normalised = true;
  return MoeSpec{.module = "block_sparse_moe",
                 .rule = rule,
                 .expert = read_mlp(config),
                 .router = "router",
                 .balance_coefficient = config.number("router_aux_loss_coef", 0.001),
                 .shared = mlp,
                 .is_shared_outside = true,
                 .is_stacked_in_files = true,
                 .in_target_modules = false};
}

void describe(ConfigReader& config, ModelConfig& model) {
  model.embedding_scale = config.positive("embedding_multiplier", 1);
  model.logit_divisor = config.positive("logits_scaling", 1);
  AttentionSpec attention = read_attention_with_bias(config, model);
  attention.scores.scale = config.positive("attention_multiplier", 1);
  if (config.text("position_embedding_type", "nope") != "rope") attention.rope.reset();
  const LayerSpec mlp = read_mlp_and_experts(config);

  const std::vector<LayerSpec> mixers = read_layers(
      config, model,
      {{"full_attention", [&] { return attention; }}, {"linear_attention", [&] { return read_mamba(config, model); }}},
      [](int64_t /*layer*/) { return "linear_attention"; });
  for (int64_t layer = 0; layer < model.layers(); ++layer) {
    model.blocks[layer] = pre_norm_block(model, mixers[layer], mlp);
    for (ResidualSpec& branch : model.blocks[layer]) branch.scale = config.positive("residual_multiplier", 1);
  }
}

GgufMap gguf(ConfigReader& config, const ModelConfig& /*model*/) {
  if (config.flag("mamba_proj_bias", false)) config.refuse("mamba_proj_bias", "llama.cpp's Mamba-2 has no such biases");
  if (!config.flag("mamba_conv_bias", true)) config.refuse("mamba_conv_bias", "llama.cpp's Mamba-2 needs that bias");
  if (config.count("mamba_expand", 2) != 2) config.refuse("mamba_expand", "llama.cpp's granitehybrid needs 2");
  return {.architecture = "granitehybrid",
          .modules = {{"mamba.in_proj", "ssm_in"},
                      {"mamba.conv1d", "ssm_conv1d"},
                      {"mamba.norm", "ssm_norm"},
                      {"mamba.out_proj", "ssm_out"},
                      {"shared_mlp.input_linear", "ffn_gate+ffn_up"},
                      {"shared_mlp.output_linear", "ffn_down"}},
          .interleaves_rope = true,
          .is_hybrid = true,
          .reads_scales = true};
}

}  // namespace

extern const Architecture kGranite4{
    .model_type = "granitemoehybrid",
    .class_name = "GraniteMoeHybridForCausalLM",
    .defaults = R"({"num_local_experts": 8, "num_experts_per_tok": 2, "shared_intermediate_size": 1024})",
    .describe = describe,
    .gguf = gguf,
    .renames = {{.in_files = ".block_sparse_moe.input_linear.weight",
                 .in_modules = ".block_sparse_moe.experts.gate_up_proj"},
                {.in_files = ".block_sparse_moe.output_linear.weight",
                 .in_modules = ".block_sparse_moe.experts.down_proj"},
                {.in_files = ".router.layer.weight", .in_modules = ".router.weight"}},
};

}  // namespace braid::model
