// Gemma 4 has Gemma 3's block with plain norms. Its full layers have larger heads, and may use their keys as values.
// Its last layers may reuse earlier keys and values. The small models give each block an embedding of its own, and the
// MoE model has experts beside each MLP. gemma4_unified has neither of those two.

#include "base/json.h"
#include "model/architectures/vision_towers.h"
#include "model/specs/decoder.h"

namespace braid::model {
namespace {

constexpr int64_t kLayersInPattern = 6;

std::vector<bool> read_sliding_layers(ConfigReader& config, int64_t layers) {
  const std::vector<std::string> types = config.texts("layer_types");
  if (!types.empty() && std::ssize(types) != layers)
    config.refuse("layer_types", "it must have one entry for each layer");
  std::vector<bool> slides(layers);
  // transformers makes the last layer a full one, whatever the config says.
  for (int64_t layer = 0; layer + 1 < layers; ++layer) {
    slides[layer] = types.empty() ? (layer + 1) % kLayersInPattern != 0 : types[layer] == "sliding_attention";
    if (!types.empty() && !slides[layer] && types[layer] != "full_attention")
      config.refuse("layer_types", "only full_attention and sliding_attention are implemented");
  }
  return slides;
}

// Returns the fields in which one layer differs from the config. Older configs give those of the full layers.
Json fields_of_layer(ConfigReader& config, int64_t layer, bool slides) {
  if (config.find("per_layer_config") == nullptr) {
    if (slides) return Json::object();
    Json fields{{"head_dim", config.count("global_head_dim", 512)}};
    if (config.flag("attention_k_eq_v", false) && config.find("num_global_key_value_heads") != nullptr)
      fields["num_key_value_heads"] = config.count("num_global_key_value_heads");
    return fields;
  }
  ConfigReader all = config.section("per_layer_config");
  for (const auto& [key, unused] : all.object().items()) {
    // The keys are padded with zeros.
    if (key.substr(std::min(key.find_first_not_of('0'), key.size() - 1)) != std::to_string(layer)) continue;
    const Json& fields = all.section(key).object();
    if (fields.size() != fields.count("head_dim") + fields.count("num_key_value_heads"))
      all.refuse(key, "only head_dim and num_key_value_heads may differ between layers");
    return fields;
  }
  return Json::object();
}

AttentionSpec read_layer(ConfigReader& config, const ModelConfig& model, int64_t layer, bool slides) {
  Json fields = config.object();
  fields.update(fields_of_layer(config, layer, slides));
  ConfigReader own(fields, config.origin());
  AttentionSpec attention = read_attention_with_bias(own, model);
  for (const std::string& key : own.asked()) config.find(key);
  attention.scores.scale = 1;
  attention.qk_norm = {.q = norm_named(model, "q_norm"), .k = norm_named(model, "k_norm")};
  attention.value_norm_epsilon = model.final_norm.epsilon;
  if (slides) {
    attention.scores.window = config.count("sliding_window");
    attention.rope = read_sliding_rope(config, model.architecture->text_architecture().rope, attention.head_size);
  } else if (config.flag("attention_k_eq_v", false)) {
    attention.source = KeysAndValues::one_projection;
    attention.qkv_modules.pop_back();
  }
  return attention;
}

// Each layer from `first_sharing` on uses the keys and values of the last layer of its type before those.
void share_keys_and_values(ConfigReader& config, ModelConfig& model, std::vector<AttentionSpec>& layers,
                           int64_t first_sharing) {
  for (int64_t layer = first_sharing; layer < model.layers(); ++layer) {
    AttentionSpec& reader = layers[layer];
    int64_t owner = first_sharing - 1;
    while (owner >= 0 && layers[owner].scores.window != reader.scores.window) --owner;
    if (owner < 0 || layers[owner].head_size != reader.head_size || layers[owner].kv_heads != reader.kv_heads)
      config.refuse("num_kv_shared_layers", "each of those layers needs an earlier one of its type and sizes");
    reader.shared_as = layers[owner].shared_as = fmt::format("keys and values of block {}", owner);
    reader.source = KeysAndValues::of_earlier_layer;
    reader.qkv_modules.resize(1);
    for (const char* module : {"k_proj", "v_proj", "k_norm"})
      model.unused_modules.push_back(fmt::format("{}.self_attn.{}", model.block_module(layer), module));
  }
}

// The MLP is the experts' shared one. It and the experts each have a norm before and after.
MoeSpec read_moe(ConfigReader& config, const ModelConfig& model, const MlpSpec& mlp) {
  const RoutingRule rule{
      .experts = config.count("num_experts"), .chosen = config.count("top_k_experts"), .normalised = true};
  if (rule.chosen > rule.experts) config.refuse("top_k_experts", "it must be at most num_experts");
  const auto around = [&](const char* before, const char* after) {
    return NormsAround{norm_named(model, before), norm_named(model, after)};
  };
  return {.module = "",
          .rule = rule,
          .expert = read_mlp(config, "hidden_activation", "moe_intermediate_size"),
          .router = "router.proj",
          .shared = mlp,
          .is_stacked_in_files = true,
          .router_norm = norm_named(model, "router.scale"),
          .expert_scales = "router.per_expert_scale",
          .routed_norms = around("pre_feedforward_layernorm_2", "post_feedforward_layernorm_2"),
          .shared_norms = around("pre_feedforward_layernorm", "post_feedforward_layernorm_1"),
          .in_target_modules = false};
}

void describe_blocks(ConfigReader& config, ModelConfig& model, bool has_experts) {
  // With "vision", only an image's tokens see later ones.
  config.refuse_unless_text("use_bidirectional_attention", "vision");
  model.embedding_scale = std::sqrt(model.hidden);
  model.logit_softcap = config.number("final_logit_softcapping", 0);
  model.block_scale = "layer_scalar";
  const std::vector<bool> slides = read_sliding_layers(config, model.layers());
  std::vector<AttentionSpec> attention(model.layers());
  for (int64_t layer = 0; layer < model.layers(); ++layer)
    attention[layer] = read_layer(config, model, layer, slides[layer]);
  const int64_t first_sharing = std::max<int64_t>(0, model.layers() - config.count("num_kv_shared_layers", 0, 0));
  share_keys_and_values(config, model, attention, first_sharing);

  const bool widens = config.flag("use_double_wide_mlp", false);
  for (int64_t layer = 0; layer < model.layers(); ++layer) {
    MlpSpec mlp = read_mlp(config, "hidden_activation");
    if (widens && layer >= first_sharing) mlp.intermediate *= 2;
    ResidualSpec second{.layer = mlp, .post_norm = norm_named(model, "post_feedforward_layernorm")};
    if (has_experts) {
      second.layer = read_moe(config, model, mlp);
    } else {
      second.pre_norm = norm_named(model, "pre_feedforward_layernorm");
    }
    model.blocks[layer] = {{.pre_norm = norm_named(model, "input_layernorm"),
                            .layer = attention[layer],
                            .post_norm = norm_named(model, "post_attention_layernorm")},
                           second};
  }
}

void describe(ConfigReader& config, ModelConfig& model) {
  describe_blocks(config, model, config.flag("enable_moe_block", false));
  model.per_layer_width = config.count("hidden_size_per_layer_input", 0, 0);
  if (model.per_layer_width == 0) return;
  if (read_mlp(config, "hidden_activation").activation != Activation::gelu_tanh)
    config.refuse("hidden_activation", "per-layer embeddings are implemented only with gelu_pytorch_tanh");
  model.per_layer_vocabulary = config.count("vocab_size_per_layer_input");
  if (model.per_layer_vocabulary < model.vocabulary)
    config.refuse("vocab_size_per_layer_input", "every token needs a per-layer embedding, so none can be added");
  for (BlockSpec& block : model.blocks)
    block.push_back({.layer = PerLayerGateSpec(), .post_norm = norm_named(model, "post_per_layer_input_norm")});
}

void describe_unified(ConfigReader& config, ModelConfig& model) {
  describe_blocks(config, model, false);
}

GgufMap gguf(ConfigReader& config, const ModelConfig& model) {
  if (model.first<AttentionSpec>()->qkv_bias) config.refuse("attention_bias", "llama.cpp's Gemma has no biases");
  if (model.per_layer_width > 0 && model.per_layer_vocabulary != model.vocabulary)
    config.refuse("vocab_size_per_layer_input", "llama.cpp needs it to equal vocab_size");
  return {.architecture = "gemma4",
          .modules = {{"post_attention_layernorm", "post_attention_norm"},
                      {"pre_feedforward_layernorm", "ffn_norm"},
                      {"pre_feedforward_layernorm_2", "pre_ffw_norm_2"},
                      {"post_feedforward_layernorm", "post_ffw_norm"},
                      {"post_feedforward_layernorm_1", "post_ffw_norm_1"},
                      {"post_feedforward_layernorm_2", "post_ffw_norm_2"},
                      {"per_layer_input_gate", "inp_gate"},
                      {"per_layer_projection", "proj"},
                      {"post_per_layer_input_norm", "post_norm"}},
          .tensors = {{"embed_tokens_per_layer.weight", "per_layer_token_embd.weight"},
                      {"per_layer_model_projection.weight", "per_layer_model_proj.weight"},
                      {"per_layer_projection_norm.weight", "per_layer_proj_norm.weight"},
                      {"layer_scalar", "layer_output_scale.weight"},
                      {"router.scale", "ffn_gate_inp.scale"},
                      {"router.per_expert_scale", "ffn_down_exps.scale"},
                      // Beside experts, the MLP keeps a dense layer's names.
                      {"mlp.gate_proj.weight", "ffn_gate.weight"},
                      {"mlp.up_proj.weight", "ffn_up.weight"},
                      {"mlp.down_proj.weight", "ffn_down.weight"}},
          .lists_layers = true,
          .activation = Activation::gelu_tanh,
          .score_scale = 1};
}

const std::string kSharedDefaults = R"(
    "vocab_size": 262144, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 30,
    "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "hidden_activation": "gelu_pytorch_tanh",
    "pad_token_id": 0, "tie_word_embeddings": true, "rope_parameters": {
        "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6}}})";
const std::string kDefaults = R"({"max_position_embeddings": 131072, "sliding_window": 512,
    "vocab_size_per_layer_input": 262144, "hidden_size_per_layer_input": 256,)" +
                              kSharedDefaults;
const std::string kUnifiedDefaults = R"({"max_position_embeddings": 262144, "sliding_window": 1024,)" + kSharedDefaults;
constexpr RopeRules kRope{.theta = 1e6, .sliding_theta = 1e4, .proportional = true, .has_old_spelling = false};

}  // namespace

extern const Architecture kGemma4Text{
    .model_type = "gemma4_text",
    .class_name = "Gemma4ForCausalLM",
    .defaults = kDefaults,
    .rope = kRope,
    .describe = describe,
    .gguf = gguf,
};

extern const Architecture kGemma4UnifiedText{
    .model_type = "gemma4_unified_text",
    .class_name = "Gemma4UnifiedForCausalLM",
    .defaults = kUnifiedDefaults,
    .rope = kRope,
    .describe = describe_unified,
    .gguf = gguf,
};

extern const Architecture kGemma4{
    .model_type = "gemma4",
    .class_name = "Gemma4ForConditionalGeneration",
    .text = &kGemma4Text,
    .text_module = "model.language_model",
    .towers = {"vision_tower", "audio_tower", "embed_vision", "embed_audio"},
    .vision_modules = {"vision_tower", "embed_vision"},
    .describe_tower = describe_gemma4_tower,
};

extern const Architecture kGemma4Unified{
    .model_type = "gemma4_unified",
    .class_name = "Gemma4UnifiedForConditionalGeneration",
    .text = &kGemma4UnifiedText,
    .text_module = "model.language_model",
    .towers = {"vision_embedder", "embed_vision", "embed_audio"},
    .vision_modules = {"vision_embedder", "embed_vision"},
    .describe_tower = describe_gemma4_unified_tower,
    .renames = {{.in_files = ".vision_embedder.patch_", .in_modules = ".embed_vision.patch_"},
                {.in_files = ".vision_embedder.pos_", .in_modules = ".embed_vision.pos_"},
                {.in_files = ".embed_vision.embedding_projection.",
                 .in_modules = ".embed_vision.multimodal_embedder.embedding_projection."}},
};

}  // namespace braid::model
