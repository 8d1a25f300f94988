#include "model/gguf/architecture.h"

#include <cmath>
#include <limits>

#include "base/log.h"
#include "model/architectures/architectures.h"
#include "model/architectures/rope_config.h"

namespace braid::gguf {
namespace {

std::string name_in_llama_cpp(const model::ModelConfig& config, model::ConfigReader& reader) {
  const std::string_view type = config.architecture->model_type;
  if (type == "llama" || type == "mistral") return "llama";
  if (type == "qwen2" && config.query_heads * config.head_size != config.hidden)
    reader.refuse("head_dim", "llama.cpp's qwen2 needs heads that add up to hidden_size");
  if (type == "qwen3" && config.out_bias) reader.refuse("attention_bias", "llama.cpp's qwen3 has no output bias");
  if (type != "qwen2" && type != "qwen3") reader.refuse("model_type", "its export as GGUF is not implemented");
  return std::string(type);
}

uint32_t as_count(double value) {
  return static_cast<uint32_t>(std::min<double>(value, std::numeric_limits<int32_t>::max()));
}

// llama.cpp ignores the sliding window, which makes no difference as long as the context fits in the window.
uint32_t context_length(const model::ModelConfig& config, const model::RopeScaling& rope, model::ConfigReader& reader) {
  double context = static_cast<double>(reader.count("max_position_embeddings"));
  if (rope.type == "yarn") context = std::max(context, rope.original_context * rope.factor);
  const int64_t window = std::ranges::max(config.windows);
  if (window == 0 || window >= as_count(context)) return as_count(context);
  log::warn("llama.cpp ignores this model's sliding_window, so the file's context is {} tokens, and not {}", window,
            as_count(context));
  return window;
}

Metadata shape_keys(const model::ModelConfig& config) {
  Metadata keys{{"attention.layer_norm_rms_epsilon", static_cast<float>(config.norm_epsilon)}};
  const std::map<std::string, int64_t> counts{{"vocab_size", config.vocabulary},
                                              {"block_count", config.layers},
                                              {"embedding_length", config.hidden},
                                              {"feed_forward_length", config.intermediate},
                                              {"attention.head_count", config.query_heads},
                                              {"attention.head_count_kv", config.kv_heads},
                                              {"attention.key_length", config.head_size},
                                              {"attention.value_length", config.head_size},
                                              {"rope.dimension_count", config.head_size}};
  for (const auto& [key, count] : counts) keys[key] = static_cast<uint32_t>(count);
  return keys;
}

bool keys_describe(const model::RopeScaling& rope) {
  return rope.type == "yarn" ? rope.has_usual_band : rope.type != "llama3";
}

Metadata rope_keys(const model::ModelConfig& config, const model::RopeScaling& rope) {
  Metadata keys{{"rope.freq_base", static_cast<float>(rope.theta)}};
  double own_gain = 1;  // the attention factor that llama.cpp applies by itself
  if (rope.type != "default" && keys_describe(rope)) {
    keys["rope.scaling.type"] = rope.type;
    keys["rope.scaling.factor"] = static_cast<float>(rope.factor);
    if (rope.type == "yarn") {
      keys["rope.scaling.original_context_length"] = as_count(rope.original_context);
      own_gain = 1 + 0.1 * std::log(std::max(rope.factor, 1.0));
    }
  }
  if (const double gain = config.rope.amplitude / own_gain; std::abs(gain - 1) > 1e-6)
    keys["rope.scaling.attn_factor"] = static_cast<float>(gain);
  return keys;
}

std::vector<float> divisors_of(const model::ModelConfig& config, double theta) {
  std::vector<float> divisors = model::unscaled_rope(theta, config.head_size).radians_per_token;
  for (size_t pair = 0; pair < divisors.size(); ++pair) divisors[pair] /= config.rope.radians_per_token[pair];
  return divisors;
}

}  // namespace

TargetArchitecture target_architecture(const model::Pretrained& pretrained) {
  const model::ModelConfig& config = pretrained.config;
  const Path path = pretrained.source.base / "config.json";
  model::ConfigReader reader(pretrained.config_json, path);
  const std::string name = name_in_llama_cpp(config, reader);
  const model::RopeScaling rope = model::read_rope_scaling(reader);

  TargetArchitecture target{.metadata = {{"general.architecture", name}}, .pairs_neighbours = name == "llama"};
  if (!keys_describe(rope)) {
    if (name != "llama") {
      throw InputError("{}: llama.cpp's {} cannot scale RoPE by {}", path, name,
                       rope.type == "yarn" ? "yarn with another beta_fast, beta_slow or truncate" : rope.type);
    }
    target.rope_divisors = divisors_of(config, rope.theta);
  }
  Metadata keys = shape_keys(config);
  keys.merge(rope_keys(config, rope));
  keys["context_length"] = context_length(config, rope, reader);
  for (const auto& [key, value] : keys) target.metadata[fmt::format("{}.{}", name, key)] = value;
  return target;
}

}  // namespace braid::gguf
