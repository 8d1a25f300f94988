// Qwen3-Next, Qwen3.5 (which 3.6 and 3.8 share) and Qwen4. Three layers in four are linear attention by the gated delta
// rule. The others are attention with an output gate and RoPE on a quarter of each head. Norms multiply by 1 + weight.
//
// Qwen4 has the same layers, on several residual streams. Its attention is block-sparse, but within the indexer's
// budget it chooses every block, so the indexer does not affect the result and gets no gradient.
//
// Qwen3.5's positions have three axes. In text those are equal, so only its tower reads mrope_section.

#include "model/architectures/vision_towers.h"
#include "model/specs/decoder.h"
#include "model/specs/moe_config.h"

namespace braid::model {
namespace {

GatedDeltaSpec read_gated_delta(ConfigReader& config, const ModelConfig& model) {
  config.refuse_unless_text("hidden_act", "silu");
  const ScanSizes sizes{.key_heads = config.count("linear_num_key_heads", 16),
                        .value_heads = config.count("linear_num_value_heads", 32),
                        .key_size = config.count("linear_key_head_dim", 128),
                        .value_size = config.count("linear_value_head_dim", 128)};
  if (sizes.value_heads % sizes.key_heads != 0)
    config.refuse("linear_num_value_heads", "it must be a multiple of linear_num_key_heads");
  return {.sizes = sizes,
          .conv_taps = read_conv_taps(config, "linear_conv_kernel_dim", 4),
          .norm_epsilon = model.final_norm.epsilon};
}

void describe_blocks(ConfigReader& config, ModelConfig& model, const GatedDeltaSpec& delta,
                     const std::vector<LayerSpec>& mlps, bool is_indexed = false) {
  model.final_norm.offset = 1;
  AttentionSpec attention = read_attention_with_bias(config, model);
  attention.qk_norm = {.q = norm_named(model, "q_norm"), .k = norm_named(model, "k_norm")};
  attention.output_gate = OutputGate::per_element;
  NamedLayers known{{"full_attention", [&] { return attention; }}, {"linear_attention", [&] { return delta; }}};
  if (is_indexed) known["indexed_attention"] = known["full_attention"];
  const int64_t period = config.count("full_attention_interval", 4);
  const std::vector<LayerSpec> mixers = read_layers(config, model, known, [&](int64_t layer) {
    return (layer + 1) % period == 0 ? "full_attention" : "linear_attention";
  });
  for (int64_t layer = 0; layer < model.layers(); ++layer)
    model.blocks[layer] = pre_norm_block(model, mixers[layer], mlps[layer]);
}

void describe_dense(ConfigReader& config, ModelConfig& model) {
  describe_blocks(config, model, read_gated_delta(config, model),
                  std::vector<LayerSpec>(model.layers(), read_mlp(config)));
}

void describe_moe(ConfigReader& config, ModelConfig& model) {
  MoeSpec moe = read_qwen_moe(config, 256, true);
  if (moe.rule.experts == 0) config.refuse("num_experts", "every layer of this model has experts");
  moe.rule.normalised = true;
  moe.in_target_modules = false;
  describe_blocks(config, model, read_gated_delta(config, model), std::vector<LayerSpec>(model.layers(), moe));
}

void describe_next(ConfigReader& config, ModelConfig& model) {
  GatedDeltaSpec delta = read_gated_delta(config, model);
  delta.is_grouped_by_key_head = true;
  describe_blocks(config, model, delta, read_sparse_layers(config, model.layers(), read_qwen_moe(config, 512, true)));
}

void describe_qwen4(ConfigReader& config, ModelConfig& model) {
  GatedDeltaSpec delta = read_gated_delta(config, model);
  const std::string gate = config.text("output_gate_type", "silu");
  if (gate != "silu" && gate != "sigmoid") config.refuse("output_gate_type", "it must be silu or sigmoid");
  delta.output_gate = gate == "silu" ? Gate::silu : Gate::sigmoid;
  describe_blocks(config, model, delta, std::vector<LayerSpec>(model.layers(), read_mlp(config)), true);
  config.count("indexer_budget");

  constexpr int64_t kMostStreams = 64;
  model.streams = config.count("hc_count", 4, 2);
  if (model.streams > kMostStreams) config.refuse("hc_count", "the limit is " + std::to_string(kMostStreams));
  const auto connection = [&](const char* module) {
    return HyperConnectionSpec{module, norm_named(model, "hc_norm"), config.count("hc_lowrank", 320)};
  };
  for (BlockSpec& block : model.blocks) {
    block = {{.connection = connection("attn_hyper_connection"), .layer = block[0].layer},
             {.connection = connection("mlp_hyper_connection"), .layer = block[1].layer}};
  }
  model.final_connection = connection("hyper_connection_mixer");
}

GgufMap gguf_of_dense(ConfigReader& config, const ModelConfig& model) {
  if (config.flag("attention_bias", false)) config.refuse("attention_bias", "llama.cpp's Qwen3.5 has no biases");
  if (const auto* delta = model.first<GatedDeltaSpec>();
      delta != nullptr && delta->sizes.key_size != delta->sizes.value_size)
    config.refuse("linear_value_head_dim", "llama.cpp's delta layer needs it to equal linear_key_head_dim");
  const auto is_attention = [](const BlockSpec& block) {
    return std::holds_alternative<AttentionSpec>(block[0].layer);
  };
  return {.architecture = "qwen35",
          .modules = {{"post_attention_layernorm", "post_attention_norm"},
                      {"linear_attn.in_proj_qkv", "attn_qkv"},
                      {"linear_attn.in_proj_z", "attn_gate"},
                      {"linear_attn.in_proj_b", "ssm_beta"},
                      {"linear_attn.in_proj_a", "ssm_alpha"},
                      {"linear_attn.conv1d", "ssm_conv1d"},
                      {"linear_attn.norm", "ssm_norm"},
                      {"linear_attn.out_proj", "ssm_out"}},
          .is_hybrid = true,
          .attention_period = std::ranges::find_if(model.blocks, is_attention) - model.blocks.begin() + 1,
          .has_three_position_axes = true};
}

GgufMap gguf_of_moe(ConfigReader& config, const ModelConfig& model) {
  GgufMap map = gguf_of_dense(config, model);
  map.architecture = "qwen35moe";
  return map;
}

GgufMap gguf_of_next(ConfigReader& config, const ModelConfig& model) {
  if (model.first<MlpSpec>() != nullptr)
    config.refuse("mlp_only_layers", "llama.cpp's qwen3next needs experts in every layer");
  if (!config.flag("norm_topk_prob", true))
    config.refuse("norm_topk_prob", "llama.cpp's qwen3next needs it to be true");
  GgufMap map = gguf_of_dense(config, model);
  map.architecture = "qwen3next";
  map.modules.insert({{"linear_attn.in_proj_qkvz", "ssm_in"}, {"linear_attn.in_proj_ba", "ssm_ba"}});
  map.has_three_position_axes = false;
  return map;
}

constexpr RopeRules kRope{.partial = true, .default_partial_factor = 0.25};
// A text model that was taken out of its wrapper may keep the names that it had there.
const Rename kTextAlone{.in_files = "model.language_model.", .in_modules = "model.", .is_exported = false};

}  // namespace

extern const Architecture kQwen3Next{
    .model_type = "qwen3_next",
    .class_name = "Qwen3NextForCausalLM",
    .defaults = R"({"num_key_value_heads": 2, "head_dim": 256, "num_experts_per_tok": 10, "norm_topk_prob": true,
                    "moe_intermediate_size": 512, "shared_expert_intermediate_size": 512})",
    .rope = kRope,
    .describe = describe_next,
    .gguf = gguf_of_next,
    .towers = {"mtp"},
};

extern const Architecture kQwen35Text{
    .model_type = "qwen3_5_text",
    .class_name = "Qwen3_5ForCausalLM",
    .defaults = R"({"vocab_size": 248320, "hidden_size": 4096, "intermediate_size": 12288, "num_hidden_layers": 32,
                    "num_attention_heads": 16, "num_key_value_heads": 4, "head_dim": 256,
                    "max_position_embeddings": 32768})",
    .rope = kRope,
    .describe = describe_dense,
    .gguf = gguf_of_dense,
    .towers = {"mtp"},
    .renames = {kTextAlone},
};

extern const Architecture kQwen35MoeText{
    .model_type = "qwen3_5_moe_text",
    .class_name = "Qwen3_5MoeForCausalLM",
    .defaults = R"({"vocab_size": 248320, "hidden_size": 2048, "num_hidden_layers": 40, "num_attention_heads": 16,
                    "num_key_value_heads": 2, "head_dim": 256, "max_position_embeddings": 32768,
                    "num_experts_per_tok": 8, "moe_intermediate_size": 512, "shared_expert_intermediate_size": 512})",
    .rope = kRope,
    .describe = describe_moe,
    .gguf = gguf_of_moe,
    .towers = {"mtp"},
    .renames = {kTextAlone},
};

extern const Architecture kQwen35{
    .model_type = "qwen3_5",
    .class_name = "Qwen3_5ForConditionalGeneration",
    .text = &kQwen35Text,
    .text_module = "model.language_model",
    .towers = {"visual", "mtp"},
    .vision_modules = {"visual"},
    .describe_tower = describe_qwen3_5_tower,
};

extern const Architecture kQwen35Moe{
    .model_type = "qwen3_5_moe",
    .class_name = "Qwen3_5MoeForConditionalGeneration",
    .text = &kQwen35MoeText,
    .text_module = "model.language_model",
    .towers = {"visual", "mtp"},
    .vision_modules = {"visual"},
    .describe_tower = describe_qwen3_5_tower,
};

extern const Architecture kQwen4Text{
    .model_type = "qwen4_text",
    .class_name = "Qwen4ForCausalLM",
    .defaults = R"({"vocab_size": 248320, "hidden_size": 2048, "intermediate_size": 12288, "num_hidden_layers": 40,
                    "num_attention_heads": 16, "num_key_value_heads": 2, "head_dim": 256,
                    "max_position_embeddings": 32768, "indexer_budget": 2048})",
    .rope = {.partial = true},
    .describe = describe_qwen4,
    .towers = {"mtp", "indexer"},
    .renames = {kTextAlone},
    .length_limit = "indexer_budget",
};

extern const Architecture kQwen4{
    .model_type = "qwen4",
    .class_name = "Qwen4ForConditionalGeneration",
    .text = &kQwen4Text,
    .text_module = "model.language_model",
    .towers = {"visual", "mtp", "indexer"},
};

}  // namespace braid::model
