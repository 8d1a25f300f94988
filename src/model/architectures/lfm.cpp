// LFM2 and LFM2.5. Most layers mix tokens with a gated short convolution, and the others with Qwen3's attention.

#include "base/arithmetic.h"
#include "model/specs/decoder.h"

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

void describe(ConfigReader& config, ModelConfig& model) {
  model.final_norm = {.module = "embedding_norm", .epsilon = config.number("norm_eps", 1e-5)};
  model.tied = config.flag("tie_embedding", model.tied);
  AttentionSpec attention = read_attention(config, model);
  attention.qk_norm = {.q = norm_named(model, "q_layernorm"), .k = norm_named(model, "k_layernorm")};
  attention.out_module = "out_proj";
  const ShortConvSpec conv{.conv_taps = read_conv_taps(config, "conv_L_cache", 3),
                           .bias = config.flag("conv_bias", false)};
  const MlpSpec mlp{.module = "feed_forward",
                    .intermediate = read_mlp_width(config),
                    .gate_up_modules = {"w1", "w3"},
                    .down_module = "w2"};

  const bool lists_attention = config.find("full_attn_idxs") != nullptr;
  const std::vector<int64_t> listed = config.counts("full_attn_idxs", 0);
  const std::vector<bool> is_conv = read_recurrent_layers(config, model, {"conv"}, [&](int64_t layer) {
    return lists_attention && std::ranges::count(listed, layer) == 0;
  });
  for (int64_t layer = 0; layer < model.layers(); ++layer) {
    model.blocks[layer] = {
        {.pre_norm = norm_named(model, "operator_norm"), .layer = is_conv[layer] ? LayerSpec(conv) : attention},
        {.pre_norm = norm_named(model, "ffn_norm"), .layer = mlp}};
  }
}

GgufMap gguf(ConfigReader& config, const ModelConfig& /*model*/) {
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

}  // namespace

extern const Architecture kLfm2{
    .model_type = "lfm2",
    .class_name = "Lfm2ForCausalLM",
    .defaults = R"({"num_key_value_heads": 8, "intermediate_size": 12288, "block_ffn_dim_multiplier": 1,
                    "tie_word_embeddings": true, "pad_token_id": 0, "max_position_embeddings": 128000})",
    .rope = {.theta = 1e6},
    .describe = describe,
    .gguf = gguf,
};

}  // namespace braid::model
