// Phi-3, Phi-3.5, Phi-4 and Phi-4-mini are Llama with its projections stored fused. The long-context models use
// LongRoPE, and Phi-4-mini rotates only part of each head.

#include "model/specs/decoder.h"

namespace braid::model {
namespace {

void describe(ConfigReader& config, ModelConfig& model) {
  read_training_noise(config, model, "resid_pdrop");
  AttentionSpec attention = read_attention(config, model);
  attention.qkv_modules = {"qkv_proj"};
  attention.scores.window = config.count("sliding_window", 0);
  MlpSpec mlp = read_mlp(config);
  mlp.gate_up_modules = {"gate_up_proj"};
  for (BlockSpec& block : model.blocks) block = pre_norm_block(model, attention, mlp);
}

GgufMap gguf(ConfigReader& config, const ModelConfig& model) {
  const AttentionSpec& attention = *model.first<AttentionSpec>();
  if (attention.query_heads * attention.head_size != model.hidden)
    config.refuse("head_dim", "llama.cpp's phi3 needs heads that add up to hidden_size");
  return {.architecture = "phi3", .modules = {{"self_attn.qkv_proj", "attn_qkv"}, {"mlp.gate_up_proj", "ffn_up"}}};
}

}  // namespace

extern const Architecture kPhi3{
    .model_type = "phi3",
    .class_name = "Phi3ForCausalLM",
    .defaults = R"({"rms_norm_eps": 1e-5, "original_max_position_embeddings": 4096})",
    .rope = {.partial = true, .longrope = true},
    .describe = describe,
    .gguf = gguf,
};

}  // namespace braid::model
