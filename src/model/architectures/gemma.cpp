// Gemma 2 and 3. A block has a norm before and after each of its layers, and every norm multiplies by 1 + weight. Gemma
// 2 caps its attention scores and logits. Gemma 3 has QK-norm instead, and its larger models have a vision tower.

#include "model/architectures/vision_towers.h"
#include "model/specs/decoder.h"

namespace braid::model {
namespace {

// Reads what the two share. The last of each `period` layers is a full one, unless layer_types says otherwise.
void describe_blocks(ConfigReader& config, ModelConfig& model, AttentionSpec full, int64_t period) {
  config.refuse_unless_flag("use_bidirectional_attention", false);
  model.embedding_scale = std::sqrt(model.hidden);
  full.scores.scale = 1 / std::sqrt(config.positive("query_pre_attn_scalar"));
  const std::vector<AttentionSpec> attention = read_layer_types(
      config, model, full, config.count("sliding_window", 0), [&](int64_t layer) { return (layer + 1) % period != 0; });
  const MlpSpec mlp = read_mlp(config, "hidden_activation");
  for (int64_t layer = 0; layer < model.layers(); ++layer) {
    model.blocks[layer] = {{.pre_norm = norm_named(model, "input_layernorm"),
                            .layer = attention[layer],
                            .post_norm = norm_named(model, "post_attention_layernorm")},
                           {.pre_norm = norm_named(model, "pre_feedforward_layernorm"),
                            .layer = mlp,
                            .post_norm = norm_named(model, "post_feedforward_layernorm")}};
  }
}

void describe_gemma2(ConfigReader& config, ModelConfig& model) {
  model.final_norm.offset = 1;
  model.logit_softcap = config.number("final_logit_softcapping", 0);
  AttentionSpec attention = read_attention_with_bias(config, model);
  attention.scores.softcap = config.number("attn_logit_softcapping", 0);
  describe_blocks(config, model, attention, 2);
}

void describe_gemma3(ConfigReader& config, ModelConfig& model) {
  // transformers ignores the first, and applies the second only if the model has no vision tower.
  config.refuse_if_set("attn_logit_softcapping");
  config.refuse_if_set("final_logit_softcapping");
  model.final_norm.offset = 1;
  AttentionSpec attention = read_attention_with_bias(config, model);
  attention.qk_norm = {.q = norm_named(model, "q_norm"), .k = norm_named(model, "k_norm")};
  describe_blocks(config, model, attention, config.count("sliding_window_pattern", 6));
}

// llama.cpp does not read the scale of the scores. It knows the 27B model, whose scale differs, by its depth.
GgufMap gguf_of(ConfigReader& config, const ModelConfig& model, const char* name, int64_t period,
                int64_t layers_of_27b) {
  const AttentionSpec& attention = *model.first<AttentionSpec>();
  if (attention.qkv_bias) config.refuse("attention_bias", "llama.cpp's Gemma has no biases");
  const int64_t scalar = model.layers() == layers_of_27b ? model.hidden / attention.query_heads : attention.head_size;
  return {.architecture = name,
          .modules = {{"post_attention_layernorm", "post_attention_norm"},
                      {"pre_feedforward_layernorm", "ffn_norm"},
                      {"post_feedforward_layernorm", "post_ffw_norm"}},
          .sliding_period = period,
          .activation = Activation::gelu_tanh,
          .score_scale = 1 / std::sqrt(scalar)};
}

GgufMap gguf_of_gemma2(ConfigReader& config, const ModelConfig& model) {
  if (!model.tied)
    config.refuse("tie_word_embeddings", "llama.cpp's gemma2 needs a head that is tied to the embedding");
  for (const char* cap : {"attn_logit_softcapping", "final_logit_softcapping"}) {
    if (config.number(cap, 0) == 0) config.refuse(cap, "llama.cpp's gemma2 always applies this cap");
  }
  return gguf_of(config, model, "gemma2", 2, 46);
}

GgufMap gguf_of_gemma3(ConfigReader& config, const ModelConfig& model) {
  return gguf_of(config, model, "gemma3", 6, 62);
}

}  // namespace

extern const Architecture kGemma2{
    .model_type = "gemma2",
    .class_name = "Gemma2ForCausalLM",
    .defaults = R"({"num_key_value_heads": 4, "head_dim": 256, "hidden_activation": "gelu_pytorch_tanh",
                    "query_pre_attn_scalar": 256, "sliding_window": 4096, "tie_word_embeddings": true, "pad_token_id": 0,
                    "attn_logit_softcapping": 50, "final_logit_softcapping": 30})",
    .describe = describe_gemma2,
    .gguf = gguf_of_gemma2,
};

// A wrapper's text_config lists only the fields that differ from these.
extern const Architecture kGemma3Text{
    .model_type = "gemma3_text",
    .class_name = "Gemma3ForCausalLM",
    .defaults = R"({"vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
                    "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "pad_token_id": 0,
                    "hidden_activation": "gelu_pytorch_tanh", "query_pre_attn_scalar": 256, "sliding_window": 4096,
                    "max_position_embeddings": 131072, "tie_word_embeddings": true})",
    .rope = {.theta = 1e6, .sliding_theta = 1e4, .sliding_theta_key = "rope_local_base_freq"},
    .describe = describe_gemma3,
    .gguf = gguf_of_gemma3,
};

extern const Architecture kGemma3{
    .model_type = "gemma3",
    .class_name = "Gemma3ForConditionalGeneration",
    .text = &kGemma3Text,
    .text_module = "model.language_model",
    .towers = {"vision_tower", "multi_modal_projector"},
    .vision_modules = {"vision_tower", "multi_modal_projector"},
    .describe_tower = describe_gemma3_tower,
    .renames = {{.in_files = "language_model.model.", .in_modules = "model.language_model."},
                {.in_files = "language_model.lm_head.", .in_modules = "lm_head."},
                {.in_files = "multi_modal_projector.", .in_modules = "model.multi_modal_projector."},
                {.in_files = "vision_tower.vision_model.", .in_modules = "model.vision_tower."},
                {.in_files = "vision_tower.", .in_modules = "model.vision_tower.", .is_exported = false},
                {.in_files = "model.vision_tower.vision_model.",
                 .in_modules = "model.vision_tower.",
                 .is_exported = false}},
};

}  // namespace braid::model
