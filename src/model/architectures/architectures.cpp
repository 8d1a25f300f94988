#include "model/architectures/architectures.h"

#include <array>

#include <fmt/ranges.h>

#include "model/architectures/moe_config.h"
#include "model/architectures/rope_config.h"

namespace braid::model {
namespace {

template <bool kQkNorm>
void build_decoder(const ModelConfig& config, ModelBuilder& model) {
  model.embedding(kEmbeddingModule);
  for (int64_t i = 0; i < config.layers; ++i) {
    const Scope block = model.block("model.layers", i);
    model.residual(block.norm("input_layernorm"),
                   config.latent ? block.latent_attention("self_attn")
                                 : block.attention("self_attn", {config.windows[i], kQkNorm, config.rotates[i]}));
    model.residual(block.norm("post_attention_layernorm"),
                   config.moe.in_layer[i] ? block.moe("mlp") : block.mlp("mlp"));
  }
  model.head("model.norm", kHeadModule);
}

int64_t read_window(ConfigReader& reader) {
  return reader.count("sliding_window", reader.is_null("sliding_window") ? 0 : 4096);
}

// Sets which layers use the sliding window: those that layer_types names, or else the architecture's default ones.
void read_layer_types(ConfigReader& reader, ModelConfig& config, int64_t window, const auto& slides_by_default) {
  const std::vector<std::string> types = reader.texts("layer_types");
  if (!types.empty() && std::ssize(types) != config.layers)
    reader.refuse("layer_types", "it must have an entry a layer");
  for (int64_t i = 0; i < config.layers; ++i) {
    const bool sliding = types.empty() ? slides_by_default(i) : types[i] == "sliding_attention";
    if (!types.empty() && (sliding ? window == 0 : types[i] != "full_attention")) {
      reader.refuse("layer_types", "only full_attention, and sliding_attention with a window in use, are implemented");
    }
    config.windows[i] = sliding ? window : 0;
  }
}

int64_t read_qwen_window(ConfigReader& reader) {
  return reader.flag("use_sliding_window", false) ? read_window(reader) : 0;
}

void read_qwen_windows(ConfigReader& reader, ModelConfig& config) {
  const int64_t first = reader.count("max_window_layers", 28, 0);
  read_layer_types(reader, config, read_qwen_window(reader), [&](int64_t layer) { return layer >= first; });
}

void read_llama(ConfigReader& reader, ModelConfig& config) {
  config.out_bias = reader.flag("attention_bias", false);
  config.qkv_bias = config.out_bias;
  config.mlp_bias = reader.flag("mlp_bias", false);
}

void read_mistral(ConfigReader& reader, ModelConfig& config) {
  read_layer_types(reader, config, read_window(reader), [](int64_t) { return true; });
}

void read_qwen2(ConfigReader& reader, ModelConfig& config) {
  config.qkv_bias = true;
  read_qwen_windows(reader, config);
}

void read_qwen3(ConfigReader& reader, ModelConfig& config) {
  config.out_bias = reader.flag("attention_bias", false);
  config.qkv_bias = config.out_bias;
  read_qwen_windows(reader, config);
}

// By default every fourth layer has no RoPE, and only those layers may have a sliding window.
void read_smollm3(ConfigReader& reader, ModelConfig& config) {
  read_llama(reader, config);
  config.tied = reader.flag("tie_word_embeddings", true);
  const int64_t interval = reader.count("no_rope_layer_interval", 4);
  const std::vector<int64_t> uses_rope = reader.counts("no_rope_layers", 0);
  if (!uses_rope.empty() && std::ssize(uses_rope) < config.layers)
    reader.refuse("no_rope_layers", "it must have an entry a layer");
  for (int64_t i = 0; i < config.layers; ++i)
    config.rotates[i] = uses_rope.empty() ? (i + 1) % interval != 0 : uses_rope[i] != 0;
  const int64_t window = reader.flag("use_sliding_window", false) ? reader.count("sliding_window", 0) : 0;
  read_layer_types(reader, config, window, [&](int64_t layer) { return !config.rotates[layer]; });
}

void read_qwen2_moe(ConfigReader& reader, ModelConfig& config) {
  config.qkv_bias = reader.flag("qkv_bias", true);
  const int64_t end = reader.count("max_window_layers", 28, 0);
  read_layer_types(reader, config, read_qwen_window(reader),
                   [&](int64_t layer) { return layer % 2 == 0 && layer < end; });
  config.moe = read_qwen2_moe_config(reader, config.layers);
}

void read_qwen3_moe(ConfigReader& reader, ModelConfig& config) {
  config.out_bias = reader.flag("attention_bias", false);
  config.qkv_bias = config.out_bias;
  config.windows.assign(config.layers, read_qwen_window(reader));
  config.moe = read_qwen3_moe_config(reader, config.layers);
}

void read_mixtral(ConfigReader& reader, ModelConfig& config) {
  config.windows.assign(config.layers, reader.count("sliding_window", 0));
  config.router_jitter = reader.number("router_jitter_noise", 0);
  config.moe = read_mixtral_moe_config(reader, config.layers);
}

void read_deepseek_v3(ConfigReader& reader, ModelConfig& config) {
  if (config.kv_heads != config.query_heads)
    reader.refuse("num_key_value_heads", "latent attention has a key for each attention head");
  reader.refuse_unless("head_dim", config.head_size);
  config.out_bias = reader.flag("attention_bias", false);
  config.qkv_bias = config.out_bias;
  nn::LatentSizes& sizes = config.latent.emplace(nn::LatentSizes{
      .query_rank = reader.count("q_lora_rank", reader.is_null("q_lora_rank") ? 0 : 1536),
      .kv_rank = reader.count("kv_lora_rank", 512),
      .plain = reader.count("qk_nope_head_dim", 128),
      .rotated = config.head_size,
      .value = reader.count("v_head_dim", 128),
      .interleaved = reader.flag("rope_interleave", true),
  });
  if (sizes.query_rank == 0 && config.qkv_bias) reader.refuse("attention_bias", "that needs a q_lora_rank");
  reader.refuse_unless("qk_head_dim", sizes.query());
  sizes.score_scale = read_latent_score_gain(reader) / std::sqrt(sizes.query());
  config.skipped_layers = std::min(reader.count("num_nextn_predict_layers", 1, 0), config.layers);
  config.moe = read_deepseek_moe_config(reader, config.layers);
}

constexpr std::array kArchitectures{
    Architecture{.model_type = "llama",
                 .class_name = "LlamaForCausalLM",
                 .read_own_fields = read_llama,
                 .build = build_decoder<false>},
    Architecture{.model_type = "mistral",
                 .class_name = "MistralForCausalLM",
                 .read_own_fields = read_mistral,
                 .build = build_decoder<false>,
                 .default_kv_heads = 8},
    Architecture{.model_type = "qwen2",
                 .class_name = "Qwen2ForCausalLM",
                 .read_own_fields = read_qwen2,
                 .build = build_decoder<false>,
                 .default_kv_heads = 32},
    Architecture{.model_type = "qwen3",
                 .class_name = "Qwen3ForCausalLM",
                 .read_own_fields = read_qwen3,
                 .build = build_decoder<true>,
                 .default_kv_heads = 32,
                 .default_head_size = 128},
    Architecture{.model_type = "smollm3",
                 .class_name = "SmolLM3ForCausalLM",
                 .read_own_fields = read_smollm3,
                 .build = build_decoder<false>,
                 .default_kv_heads = 4,
                 .default_theta = 2e6},
    Architecture{.model_type = "qwen2_moe",
                 .class_name = "Qwen2MoeForCausalLM",
                 .read_own_fields = read_qwen2_moe,
                 .build = build_decoder<false>,
                 .default_kv_heads = 16},
    Architecture{.model_type = "qwen3_moe",
                 .class_name = "Qwen3MoeForCausalLM",
                 .read_own_fields = read_qwen3_moe,
                 .build = build_decoder<true>,
                 .default_kv_heads = 4},
    Architecture{.model_type = "mixtral",
                 .class_name = "MixtralForCausalLM",
                 .read_own_fields = read_mixtral,
                 .build = build_decoder<false>,
                 .default_kv_heads = 8,
                 .default_theta = 1e6,
                 .default_epsilon = 1e-5,
                 .expert_names = {.moe = "block_sparse_moe", .gate = "w1", .up = "w3", .down = "w2"}},
    Architecture{.model_type = "deepseek_v3",
                 .class_name = "DeepseekV3ForCausalLM",
                 .read_own_fields = read_deepseek_v3,
                 .build = build_decoder<false>,
                 .default_kv_heads = 128,
                 .default_head_size = 64,
                 .head_size_key = "qk_rope_head_dim"},
};

}  // namespace

const Architecture& find_architecture(ConfigReader& reader) {
  const std::string type = reader.text("model_type");
  std::vector<std::string_view> known;
  for (const Architecture& architecture : kArchitectures) {
    if (architecture.model_type == type) return architecture;
    known.push_back(architecture.model_type);
  }
  reader.refuse("model_type", fmt::format("the architectures implemented are {}", fmt::join(known, ", ")));
}

nn::Model build_model(const ModelConfig& config, const Tuning& tuning, const Strategy& strategy) {
  ModelBuilder builder(config, tuning, strategy);
  config.architecture->build(config, builder);
  return builder.finish();
}

std::vector<std::string> linear_names(const ModelConfig& config) {
  std::set<std::string> names;
  for (const GroupSpec& group : build_model(config, {}).spec.groups) {
    for (const TensorSpec& tensor : group.tensors) {
      const std::string module = tensor.name.substr(0, tensor.name.rfind('.'));
      if (tensor.shape.size() == 2 && module != kEmbeddingModule && module != kHeadModule)
        names.insert(module.substr(module.rfind('.') + 1));
    }
  }
  const ExpertNames& of_experts = config.architecture->expert_names;
  if (config.moe) names.insert({of_experts.gate, of_experts.up, of_experts.down});
  return {names.begin(), names.end()};
}

}  // namespace braid::model
