// Nemotron-H and Nemotron 3. A block has one norm and one layer: Mamba-2, attention without RoPE, an MLP with a squared
// ReLU and no gate, or experts of that kind behind DeepSeek-V3's router.

#include "model/specs/decoder.h"
#include "model/specs/moe_config.h"

namespace braid::model {
namespace {

const std::string kMixer = "mixer";

// transformers prefers a field's older name, if the config has that.
const char* older_or(ConfigReader& config, const char* older, const char* newer) {
  return config.find(older) != nullptr ? older : newer;
}

const char* list_key(ConfigReader& config) {
  return older_or(config, "layer_types", "layers_block_type");
}

int64_t count_layers(ConfigReader& config) {
  const bool has_list = config.find(list_key(config)) != nullptr;
  const char* key = has_list ? list_key(config) : "hybrid_override_pattern";
  const int64_t count = has_list ? std::ssize(config.texts(key)) : std::ssize(config.text(key));
  if (count == 0) config.refuse(key, "the model needs a layer");
  if (config.count("num_hidden_layers", count) != count)
    config.refuse("num_hidden_layers", std::string(key) + " has " + std::to_string(count) + " layers");
  return count;
}

std::string type_in_pattern(ConfigReader& config, int64_t layer) {
  const std::map<char, std::string> types{
      {'M', "linear_attention"}, {'*', "full_attention"}, {'-', "mlp"}, {'E', "moe"}};
  const char letter = config.text("hybrid_override_pattern")[layer];
  if (!types.contains(letter)) config.refuse("hybrid_override_pattern", "its letters must be M, *, - or E");
  return types.at(letter);
}

Mamba2Spec read_mamba(ConfigReader& config, const ModelConfig& model) {
  config.refuse_unless_text("mamba_hidden_act", "silu");
  refuse_step_limits(config, older_or(config, "mamba_dt_limit", "time_step_limit"));
  const char* groups_key = older_or(config, "mamba_n_groups", "n_groups");
  const ScanSizes sizes{.key_heads = config.count(groups_key, 8),
                        .value_heads = config.count("mamba_num_heads", 128),
                        .key_size = config.count("ssm_state_size", 128),
                        .value_size = config.count("mamba_head_dim", 64)};
  if (sizes.value_heads % sizes.key_heads != 0) config.refuse(groups_key, "it must divide mamba_num_heads");
  return {.module = kMixer,
          .sizes = sizes,
          .conv_taps = read_conv_taps(config, older_or(config, "mamba_d_conv", "conv_kernel"), 4),
          .norm_epsilon = model.final_norm.epsilon,
          .conv_bias = config.flag(older_or(config, "mamba_conv_bias", "use_conv_bias"), true),
          .projection_bias = config.flag("use_bias", false)};
}

AttentionSpec read_attention_without_rope(ConfigReader& config, const ModelConfig& model) {
  config.refuse_unless_flag("attention_bias", false);
  config.refuse_if_set("sliding_window");
  AttentionSpec attention = read_attention(config, model);
  attention.module = kMixer;
  attention.rope.reset();
  return attention;
}

MlpSpec read_ungated_mlp(ConfigReader& config, std::string module, const char* size_key) {
  config.refuse_unless_text("mlp_hidden_act", "relu2");
  return {.module = std::move(module),
          .intermediate = config.count(size_key),
          .activation = Activation::squared_relu,
          .bias = config.flag("mlp_bias", false),
          .gate_up_modules = {"up_proj"}};
}

MoeSpec read_moe(ConfigReader& config) {
  return {.module = kMixer,
          .rule = read_grouped_routing(config, 8, 1),
          .expert = read_ungated_mlp(config, "", "moe_intermediate_size"),
          .router_bias = "gate.e_score_correction_bias",
          .shared = read_ungated_mlp(config, "shared_experts", "moe_shared_expert_intermediate_size"),
          .latent_size = config.count("moe_latent_size", 0),
          .in_target_modules = false};
}

void describe(ConfigReader& config, ModelConfig& model) {
  model.embedding = "embeddings";
  model.padding_id = -1;  // transformers trains that token's row in this model
  model.final_norm = {.module = "norm_f", .epsilon = config.number("layer_norm_epsilon", 1e-5)};
  const NamedLayers known{{"linear_attention", [&] { return read_mamba(config, model); }},
                          {"full_attention", [&] { return read_attention_without_rope(config, model); }},
                          {"mlp", [&] { return read_ungated_mlp(config, kMixer, "intermediate_size"); }},
                          {"moe", [&] { return read_moe(config); }}};
  const std::vector<LayerSpec> layers = read_layers(
      config, model, known, [&](int64_t layer) { return type_in_pattern(config, layer); }, list_key(config));
  for (int64_t layer = 0; layer < model.layers(); ++layer)
    model.blocks[layer] = {{.pre_norm = norm_named(model, "norm"), .layer = layers[layer]}};
}

GgufMap gguf(ConfigReader& config, const ModelConfig& model) {
  const bool has_experts = model.first<MoeSpec>() != nullptr;
  if (has_experts == (model.first<MlpSpec>() != nullptr))
    config.refuse(list_key(config), "llama.cpp needs either MLP layers or expert layers, and not both");
  if (config.flag("use_bias", false)) config.refuse("use_bias", "llama.cpp's Mamba-2 has no such biases");
  if (has_experts && config.flag("mlp_bias", false)) config.refuse("mlp_bias", "llama.cpp's experts have no biases");
  if (const auto* mamba = model.first<Mamba2Spec>(); mamba != nullptr && !mamba->conv_bias)
    config.refuse("use_conv_bias", "llama.cpp's Mamba-2 needs that bias");
  return {.architecture = has_experts ? "nemotron_h_moe" : "nemotron_h",
          .modules = {{"norm", "attn_norm"},
                      {"mixer.q_proj", "attn_q"},
                      {"mixer.k_proj", "attn_k"},
                      {"mixer.v_proj", "attn_v"},
                      {"mixer.o_proj", "attn_output"},
                      {"mixer.in_proj", "ssm_in"},
                      {"mixer.conv1d", "ssm_conv1d"},
                      {"mixer.norm", "ssm_norm"},
                      {"mixer.out_proj", "ssm_out"},
                      {"mixer.up_proj", "ffn_up"},
                      {"mixer.down_proj", "ffn_down"}},
          .is_hybrid = true,
          .activation = Activation::squared_relu};
}

}  // namespace

extern const Architecture kNemotronH{
    .model_type = "nemotron_h",
    .class_name = "NemotronHForCausalLM",
    .defaults = R"({"num_key_value_heads": 8, "head_dim": 128, "intermediate_size": 21504, "num_experts_per_tok": 2,
                    "moe_intermediate_size": 7688, "moe_shared_expert_intermediate_size": 7688, "n_group": 1,
                    "topk_group": 1, "max_position_embeddings": 4096})",
    .rope = {.has_old_spelling = false},
    .describe = describe,
    .gguf = gguf,
    .towers = {"mtp"},
    .renames = {{.in_files = "backbone.", .in_modules = "model."}},
    .count_layers = count_layers,
    .refused_by_peft = "out_proj",
};

}  // namespace braid::model
