#include "models/architectures.h"

#include <array>

#include <fmt/ranges.h>

namespace braid {
namespace {

template <bool kQkNorm>
void build_decoder(const ModelConfig& config, ModelBuilder& model) {
  model.embedding(kEmbeddingModule);
  for (int64_t i = 0; i < config.layers; ++i) {
    const Scope block = model.block("model.layers", i);
    model.residual(block.norm("input_layernorm"),
                   block.attention("self_attn", {.window = config.windows[i], .qk_norm = kQkNorm}));
    model.residual(block.norm("post_attention_layernorm"), block.mlp("mlp"));
  }
  model.head("model.norm", kHeadModule);
}

int64_t read_window(ConfigReader& reader) {
  return reader.count("sliding_window", reader.is_null("sliding_window") ? 0 : 4096);
}

// Which layers have the window: those that layer_types names, or else all from `first_windowed` on.
void read_layer_types(ConfigReader& reader, ModelConfig& config, int64_t window, int64_t first_windowed) {
  const std::vector<std::string> types = reader.texts("layer_types");
  if (!types.empty() && std::ssize(types) != config.layers)
    reader.refuse("layer_types", "it must have an entry a layer");
  for (int64_t i = 0; i < config.layers; ++i) {
    const bool sliding = types.empty() ? i >= first_windowed : types[i] == "sliding_attention";
    if (!types.empty() && (sliding ? window == 0 : types[i] != "full_attention")) {
      reader.refuse("layer_types", "only full_attention, and sliding_attention with a window in use, are implemented");
    }
    config.windows[i] = sliding ? window : 0;
  }
}

void read_qwen_windows(ConfigReader& reader, ModelConfig& config) {
  const int64_t window = reader.flag("use_sliding_window", false) ? read_window(reader) : 0;
  read_layer_types(reader, config, window, reader.count("max_window_layers", 28, 0));
}

void read_llama(ConfigReader& reader, ModelConfig& config) {
  config.qkv_bias = config.out_bias = reader.flag("attention_bias", false);
  config.mlp_bias = reader.flag("mlp_bias", false);
}

void read_mistral(ConfigReader& reader, ModelConfig& config) {
  read_layer_types(reader, config, read_window(reader), 0);
}

void read_qwen2(ConfigReader& reader, ModelConfig& config) {
  config.qkv_bias = true;
  read_qwen_windows(reader, config);
}

void read_qwen3(ConfigReader& reader, ModelConfig& config) {
  config.qkv_bias = config.out_bias = reader.flag("attention_bias", false);
  read_qwen_windows(reader, config);
}

constexpr std::array kArchitectures{
    Architecture{"llama", "LlamaForCausalLM", read_llama, build_decoder<false>},
    Architecture{"mistral", "MistralForCausalLM", read_mistral, build_decoder<false>, 8},
    Architecture{"qwen2", "Qwen2ForCausalLM", read_qwen2, build_decoder<false>, 32},
    Architecture{"qwen3", "Qwen3ForCausalLM", read_qwen3, build_decoder<true>, 32, 128},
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

Model build_model(const ModelConfig& config, const Tuning& tuning, const Strategy& strategy) {
  ModelBuilder builder(config, tuning, strategy);
  config.architecture->build(config, builder);
  return builder.finish();
}

}  // namespace braid
