// LFM2, 2.5 and 3. Most layers mix tokens with a gated short convolution, and the others with Qwen3's attention. LFM3
// adds sliding layers, a gate for each attention head, and a norm after each layer.

#include "base/arithmetic.h"
#include "model/specs/decoder.h"
#include "model/specs/moe_config.h"

namespace braid::model {
namespace {

int64_t read_mlp_width(ConfigReader& config) {
  int64_t width = config.count(config.find("block_ff_dim") != nullptr ? "block_ff_dim" : "intermediate_size");
  if (!config.flag("block_auto_adjust_ff_dim", true)) return width;
  width = 2 * width / 3;
  if (config.find("block_ffn_dim_multiplier") == nullptr) return width;
  width = static_cast<int64_t>(config.positive("block_ffn_dim_multiplier") * static_cast<double>(width));
  return round_up(width, config.count("block_multiple_of", 256));
}

MlpSpec feed_forward(int64_t width) {
  return {.module = "feed_forward", .intermediate = width, .gate_up_modules = {"w1", "w3"}, .down_module = "w2"};
}

ShortConvSpec read_conv(ConfigReader& config) {
  return {.conv_taps = read_conv_taps(config, "conv_L_cache", 3), .bias = config.flag("conv_bias", false)};
}

void read_final_norm(ConfigReader& config, ModelConfig& model) {
  model.final_norm = {.module = "embedding_norm", .epsilon = config.number("norm_eps", 1e-5)};
}

BlockSpec lfm_block(const ModelConfig& model, LayerSpec mixer, LayerSpec mlp) {
  return {{.pre_norm = norm_named(model, "operator_norm"), .layer = std::move(mixer)},
          {.pre_norm = norm_named(model, "ffn_norm"), .layer = std::move(mlp)}};
}

void describe_lfm2_blocks(ConfigReader& config, ModelConfig& model, const std::function<LayerSpec(int64_t)>& mlp_of) {
  read_final_norm(config, model);
  model.tied = config.flag("tie_embedding", model.tied);
  AttentionSpec attention = read_attention(config, model);
  attention.qk_norm = {.q = norm_named(model, "q_layernorm"), .k = norm_named(model, "k_layernorm")};
  attention.out_module = "out_proj";

  const bool lists_attention = config.find("full_attn_idxs") != nullptr;
  const std::vector<int64_t> listed = config.counts("full_attn_idxs", 0);
  const std::vector<LayerSpec> mixers = read_layers(
      config, model, {{"full_attention", [&] { return attention; }}, {"conv", [&] { return read_conv(config); }}},
      [&](int64_t layer) {
        return lists_attention && std::ranges::count(listed, layer) == 0 ? "conv" : "full_attention";
      });
  for (int64_t layer = 0; layer < model.layers(); ++layer)
    model.blocks[layer] = lfm_block(model, mixers[layer], mlp_of(layer));
}

void describe_lfm2(ConfigReader& config, ModelConfig& model) {
  describe_lfm2_blocks(config, model, [&](int64_t /*layer*/) { return feed_forward(read_mlp_width(config)); });
}

void describe_lfm2_moe(ConfigReader& config, ModelConfig& model) {
  MoeSpec moe{.module = "feed_forward",
              .rule = read_routing_rule(config, "num_experts", 32),
              .expert = feed_forward(config.count("moe_intermediate_size")),
              .router_bias = config.flag("use_expert_bias", true) ? "expert_bias" : "",
              .in_target_modules = false};
  if (moe.rule.experts == 0) config.refuse("num_experts", "use num_dense_layers for layers without experts");
  moe.rule.sigmoid = true;
  moe.rule.normalised = config.flag("norm_topk_prob", true);
  moe.rule.scale = config.positive("routed_scaling_factor", 1);
  moe.rule.sum_epsilon = moe.rule.normalised ? 1e-6 : 0;
  const MlpSpec dense = feed_forward(config.count("intermediate_size"));
  const int64_t dense_layers = config.count("num_dense_layers", 2, 0);
  describe_lfm2_blocks(config, model, [&](int64_t layer) { return layer < dense_layers ? LayerSpec(dense) : moe; });
}

void describe_lfm3(ConfigReader& config, ModelConfig& model) {
  for (const char* key : {"rope_theta", "rope_scaling"}) config.refuse_if_set(key);
  read_final_norm(config, model);
  AttentionSpec full = read_attention_with_bias(config, model);
  full.qk_norm = {.q = norm_named(model, "q_norm"), .k = norm_named(model, "k_norm")};
  if (config.flag("use_attention_gate", true)) {
    full.output_gate = OutputGate::per_head;
    full.qkv_modules.emplace_back("g_proj");
    if (full.qkv_bias) config.refuse("attention_bias", "that is implemented only without use_attention_gate");
  }
  const auto sliding = [&] {
    AttentionSpec attention = full;
    attention.scores.window = config.count("sliding_window");
    attention.rope = read_sliding_rope(config, model.architecture->rope, full.head_size);
    return attention;
  };
  const std::vector<LayerSpec> mixers = read_layers(config, model,
                                                    {{"full_attention", [&] { return full; }},
                                                     {"sliding_attention", sliding},
                                                     {"conv", [&] { return read_conv(config); }}},
                                                    [](int64_t layer) {
                                                      if (layer % 4 == 2) return "full_attention";
                                                      return layer % 4 == 0 && layer > 0 ? "sliding_attention" : "conv";
                                                    });
  for (int64_t layer = 0; layer < model.layers(); ++layer) {
    BlockSpec& block = model.blocks[layer];
    block = lfm_block(model, mixers[layer], feed_forward(config.count("intermediate_size")));
    if (!config.flag("use_sandwich_norm", true)) continue;
    block[0].post_norm = norm_named(model, "post_operator_norm");
    block[1].post_norm = norm_named(model, "post_ffn_norm");
  }
}

GgufMap gguf_of_lfm2(ConfigReader& config, const ModelConfig& /*model*/) {
  if (config.flag("conv_bias", false)) config.refuse("conv_bias", "llama.cpp's lfm2 has no biases");
  return {.architecture = "lfm2",
          .modules = {{"operator_norm", "attn_norm"},
                      {"ffn_norm", "ffn_norm"},
                      {"self_attn.out_proj", "attn_output"},
                      {"self_attn.q_layernorm", "attn_q_norm"},
                      {"self_attn.k_layernorm", "attn_k_norm"},
                      {"conv.in_proj", "shortconv.in_proj"},
                      {"conv.conv", "shortconv.conv"},
                      {"conv.out_proj", "shortconv.out_proj"},
                      {"feed_forward.w1", "ffn_gate"},
                      {"feed_forward.w3", "ffn_up"},
                      {"feed_forward.w2", "ffn_down"}},
          .final_norm = "token_embd_norm",
          .is_hybrid = true};
}

GgufMap gguf_of_lfm2_moe(ConfigReader& config, const ModelConfig& model) {
  for (const char* key : {"use_expert_bias", "norm_topk_prob"}) {
    if (!config.flag(key, true)) config.refuse(key, "llama.cpp's lfm2moe needs it to be true");
  }
  if (config.positive("routed_scaling_factor", 1) != 1)
    config.refuse("routed_scaling_factor", "llama.cpp's lfm2moe would take it to be 1");
  GgufMap map = gguf_of_lfm2(config, model);
  map.architecture = "lfm2moe";
  return map;
}

}  // namespace

extern const Architecture kLfm2{
    .model_type = "lfm2",
    .class_name = "Lfm2ForCausalLM",
    .defaults = R"({"num_key_value_heads": 8, "intermediate_size": 12288, "block_ffn_dim_multiplier": 1,
                    "tie_word_embeddings": true, "pad_token_id": 0, "max_position_embeddings": 128000})",
    .rope = {.theta = 1e6},
    .describe = describe_lfm2,
    .gguf = gguf_of_lfm2,
};

extern const Architecture kLfm2Moe{
    .model_type = "lfm2_moe",
    .class_name = "Lfm2MoeForCausalLM",
    .defaults = R"({"num_key_value_heads": 8, "intermediate_size": 7168, "moe_intermediate_size": 1792,
                    "num_experts_per_tok": 4, "tie_word_embeddings": true, "pad_token_id": 0,
                    "max_position_embeddings": 128000})",
    .rope = {.theta = 1e6},
    .describe = describe_lfm2_moe,
    .gguf = gguf_of_lfm2_moe,
};

extern const Architecture kLfm3{
    .model_type = "lfm3",
    .class_name = "Lfm3ForCausalLM",
    .defaults = R"({"num_key_value_heads": 4, "head_dim": 128, "intermediate_size": 7680, "conv_L_cache": 7,
                    "sliding_window": 256, "tie_word_embeddings": true, "pad_token_id": 124893,
                    "max_position_embeddings": 128000, "rope_parameters": {
                      "sliding_attention": {"rope_theta": 1e4},
                      "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.5}}})",
    .rope = {.theta = 1e6, .sliding_theta = 1e6, .proportional = true, .has_old_spelling = false},
    .describe = describe_lfm3,
    .renames = {{.in_files = ".self_attn.gate_proj.", .in_modules = ".self_attn.g_proj."}},
};

}  // namespace braid::model
