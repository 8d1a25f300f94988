// Mixtral is Mistral with a mixture of experts in place of each MLP.

#include "model/specs/decoder.h"
#include "model/specs/moe_config.h"

namespace braid::model {
namespace {

void describe(ConfigReader& config, ModelConfig& model) {
  AttentionSpec attention = read_attention(config, model);
  attention.scores.window = config.count("sliding_window", 0);
  read_training_noise(config, model, "router_jitter_noise");

  const MlpSpec mlp = read_mlp(config);
  MoeSpec moe{.rule = read_routing_rule(config, "num_experts", 8),
              .expert = mlp,
              .balance_coefficient = config.number("router_aux_loss_coef", 0.001)};
  moe.rule.normalised = true;
  moe.expert.gate_up_modules = {"w1", "w3"};
  moe.expert.down_module = "w2";
  for (BlockSpec& block : model.blocks)
    block = pre_norm_block(model, attention, moe.rule.experts > 0 ? LayerSpec(moe) : mlp);
}

GgufMap gguf(ConfigReader& /*config*/, const ModelConfig& /*model*/) {
  return {.architecture = "llama", .interleaves_rope = true, .reads_rope_divisors = true};
}

}  // namespace

extern const Architecture kMixtral{
    .model_type = "mixtral",
    .class_name = "MixtralForCausalLM",
    .defaults = R"({"num_key_value_heads": 8, "rms_norm_eps": 1e-5, "num_experts_per_tok": 2})",
    .rope = {.theta = 1e6},
    .describe = describe,
    .gguf = gguf,
    .renames = {{.in_files = ".block_sparse_moe.", .in_modules = ".mlp."}},
};

}  // namespace braid::model
