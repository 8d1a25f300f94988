#include "model/gguf/file/hf_config.h"

#include <cmath>
#include <numbers>
#include <ranges>

#include <fmt/ranges.h>

#include "model/specs/config_reader.h"
#include "model/specs/rope_config.h"

namespace braid::gguf {
namespace {

// Reads the keys of the file's architecture, by their names without its prefix.
class ArchitectureKeys {
 public:
  ArchitectureKeys(const File& file, const Header& header)
      : file_(file),
        header_(header),
        reader_(header.metadata, file.path()),
        name_(reader_.text("general.architecture")) {}

  const std::string& architecture() const { return name_; }
  bool has(const char* key) { return reader_.find(full(key)) != nullptr; }
  bool has_tensor(const std::string& name) const { return header_.tensors.contains(name); }
  bool has_tensor_in_a_block(std::string_view suffix) const {
    return std::ranges::any_of(header_.tensors, [&](const auto& entry) { return entry.first.ends_with(suffix); });
  }
  std::vector<float> vector(const std::string& name) const { return read_vector(file_, header_, name); }

  int64_t count(const char* key, std::optional<int64_t> fallback = {}) { return reader_.count(full(key), fallback, 0); }
  int64_t size(const char* key, std::optional<int64_t> fallback = {}) { return reader_.count(full(key), fallback); }
  double number(const char* key, std::optional<double> fallback = {}) { return reader_.number(full(key), fallback); }
  bool flag(const char* key, bool fallback) { return reader_.flag(full(key), fallback); }
  std::string text(const char* key, const std::string& fallback) { return reader_.text(full(key), fallback); }
  [[noreturn]] void refuse(const char* key, std::string_view reason) const { reader_.refuse(full(key), reason); }

  // Blocks for multi-token prediction come last, and take no part in a forward pass.
  int64_t layers() {
    constexpr int64_t kMostLayers = 4096;
    const int64_t found = size("block_count") - count("nextn_predict_layers", 0);
    if (found < 1 || found > kMostLayers) refuse("block_count", fmt::format("it must be from 1 to {}", kMostLayers));
    return found;
  }

  // Such a key has one value for all layers, or a list with 0 for those that it does not apply to.
  std::vector<int64_t> of_layers(const char* key) {
    const Json* value = reader_.find(full(key));
    if (value == nullptr || !value->is_array()) return std::vector(layers(), count(key));
    std::vector<int64_t> values = reader_.counts(full(key), 0);
    if (std::ssize(values) < layers()) refuse(key, "it must have one entry for each layer");
    values.resize(layers());
    return values;
  }
  int64_t largest(const char* key) { return std::ranges::max(of_layers(key)); }

  int64_t head_size() {
    const int64_t heads = largest("attention.head_count");
    if (heads == 0) refuse("attention.head_count", "the model needs an attention layer");
    return size("attention.key_length", size("embedding_length") / heads);
  }

 private:
  std::string full(const char* key) const { return name_ + "." + key; }

  const File& file_;
  const Header& header_;
  model::ConfigReader reader_;
  std::string name_;
};

// GGUF stores Llama 3's scaling as a divisor for each frequency. The published models differ only in the factor.
Json llama3_scaling(ArchitectureKeys& keys, const std::vector<float>& divisors, double theta) {
  constexpr double kLow = 1;
  constexpr double kHigh = 4;
  const double factor = divisors.back();
  const std::vector<float> frequencies = model::unscaled_rope(theta, 2 * std::ssize(divisors)).radians_per_token;
  for (int64_t context = 1 << 20; context > 1; context /= 2) {
    const auto matches = [&](size_t pair) {
      const double turns = static_cast<double>(context) * frequencies[pair] / (2 * std::numbers::pi);
      const double share = std::clamp((kHigh - turns) / (kHigh - kLow), 0.0, 1.0);
      return std::abs((1 - share + share / factor) * divisors[pair] - 1) < 1e-4;
    };
    if (!std::ranges::all_of(std::views::iota(size_t{0}, divisors.size()), matches)) continue;
    return {{"rope_type", "llama3"},
            {"factor", factor},
            {"low_freq_factor", kLow},
            {"high_freq_factor", kHigh},
            {"original_max_position_embeddings", context}};
  }
  keys.refuse("rope.freq_base",
              "rope_freqs.weight scales it in another way than Llama 3 does, which is not implemented");
}

Json rope_scaling(ArchitectureKeys& keys, double theta) {
  const double gain = keys.number("rope.scaling.attn_factor", 1);
  const char* context_key = "rope.scaling.original_context_length";
  if (keys.has_tensor("rope_factors_long.weight")) {
    return {{"rope_type", "longrope"},
            {"short_factor", keys.vector("rope_factors_short.weight")},
            {"long_factor", keys.vector("rope_factors_long.weight")},
            {"attention_factor", gain},
            {"original_max_position_embeddings", keys.size(context_key)}};
  }
  const std::string type = keys.text("rope.scaling.type", "linear");
  const double factor = keys.number("rope.scaling.factor", keys.number("rope.scale_linear", 1));
  if (type == "yarn") {
    return {{"rope_type", "yarn"},
            {"factor", factor},
            {"attention_factor", gain * (1 + 0.1 * std::log(std::max(factor, 1.0)))},
            {"original_max_position_embeddings", keys.size(context_key)}};
  }
  if (type != "linear" && type != "none") keys.refuse("rope.scaling.type", "only linear and yarn are implemented");
  if (gain != 1) keys.refuse("rope.scaling.attn_factor", "that is implemented only with YaRN and LongRoPE");
  if (keys.has_tensor("rope_freqs.weight")) return llama3_scaling(keys, keys.vector("rope_freqs.weight"), theta);
  if (type == "none" || factor == 0 || factor == 1) return {{"rope_type", "default"}};
  return {{"rope_type", "linear"}, {"factor", factor}};
}

Json rope_parameters(ArchitectureKeys& keys) {
  const double theta = keys.number("rope.freq_base", 1e4);
  Json rope = rope_scaling(keys, theta);
  rope["rope_theta"] = theta;
  const int64_t head_size = keys.head_size();
  const int64_t rotated = keys.size("rope.dimension_count", head_size);
  rope["partial_rotary_factor"] = static_cast<double>(rotated) / static_cast<double>(head_size);
  return rope;
}

Json common_fields(ArchitectureKeys& keys) {
  const int64_t heads = keys.largest("attention.head_count");
  return {
      {"hidden_size", keys.size("embedding_length")},
      {"intermediate_size", keys.has("feed_forward_length") ? keys.largest("feed_forward_length") : 1},
      {"num_hidden_layers", keys.layers()},
      {"num_attention_heads", heads},
      {"num_key_value_heads", keys.has("attention.head_count_kv") ? keys.largest("attention.head_count_kv") : heads},
      {"head_dim", keys.head_size()},
      {"max_position_embeddings", keys.size("context_length")},
      {"rms_norm_eps", keys.number("attention.layer_norm_rms_epsilon")},
      {"rope_parameters", rope_parameters(keys)},
      {"tie_word_embeddings", !keys.has_tensor("output.weight")},
      {"attention_bias", keys.has_tensor_in_a_block(".attn_output.bias")},
      {"mlp_bias", keys.has_tensor_in_a_block(".ffn_down.bias")},
      {"sliding_window", nullptr},
      {"pad_token_id", nullptr}};
}

// Returns `recurrent` for each layer that has no keys and values, and otherwise full_attention.
Json hybrid_layer_types(ArchitectureKeys& keys, const char* recurrent) {
  Json types = Json::array();
  for (const int64_t heads : keys.of_layers("attention.head_count_kv"))
    types.push_back(heads > 0 ? "full_attention" : recurrent);
  return types;
}

void add_experts(ArchitectureKeys& keys, Json& config, const char* count_field = "num_experts") {
  config[count_field] = keys.size("expert_count");
  config["num_experts_per_tok"] = keys.size("expert_used_count");
  config["moe_intermediate_size"] = keys.size("expert_feed_forward_length", config["intermediate_size"]);
}

void add_grouped_routing(ArchitectureKeys& keys, Json& config) {
  add_experts(keys, config, "n_routed_experts");
  config.update({{"n_group", std::max<int64_t>(1, keys.count("expert_group_count", 1))},
                 {"topk_group", std::max<int64_t>(1, keys.count("expert_group_used_count", 1))},
                 {"norm_topk_prob", keys.flag("expert_weights_norm", false)},
                 {"routed_scaling_factor", keys.number("expert_weights_scale", 1)}});
}

void add_sliding_layers(ArchitectureKeys& keys, Json& config, double sliding_theta) {
  config["sliding_window"] = keys.size("attention.sliding_window");
  const Json sliding{{"rope_type", "default"}, {"rope_theta", sliding_theta}};
  config["rope_parameters"] = {{"full_attention", config["rope_parameters"]}, {"sliding_attention", sliding}};
}

void add_plain(ArchitectureKeys& /*keys*/, Json& /*config*/) {}

void add_llama(ArchitectureKeys& keys, Json& config) {
  if (keys.count("expert_count", 0) == 0) return;
  config["model_type"] = "mixtral";
  add_experts(keys, config, "num_local_experts");
}

void add_qwen_moe(ArchitectureKeys& keys, Json& config) {
  add_experts(keys, config);
  config["norm_topk_prob"] = keys.architecture() != "qwen2moe";
  if (keys.architecture() == "qwen3moe") return;
  config["shared_expert_intermediate_size"] =
      keys.size("expert_shared_feed_forward_length", config["intermediate_size"]);
}

void add_qwen3_5(ArchitectureKeys& keys, Json& config) {
  const int64_t value_heads = keys.size("ssm.time_step_rank");
  config.update({{"linear_num_key_heads", keys.size("ssm.group_count")},
                 {"linear_num_value_heads", value_heads},
                 {"linear_key_head_dim", keys.size("ssm.state_size")},
                 {"linear_value_head_dim", keys.size("ssm.inner_size") / value_heads},
                 {"linear_conv_kernel_dim", keys.size("ssm.conv_kernel")},
                 {"full_attention_interval", keys.size("full_attention_interval", 4)}});
  if (keys.architecture() != "qwen35") add_qwen_moe(keys, config);
}

// llama.cpp knows the 27B models, whose scores have another scale, by their depth.
void add_gemma(ArchitectureKeys& keys, Json& config) {
  const bool is_gemma2 = keys.architecture() == "gemma2";
  const bool is_27b = keys.layers() == (is_gemma2 ? 46 : 62);
  config["query_pre_attn_scalar"] =
      is_27b ? keys.size("embedding_length") / keys.largest("attention.head_count") : keys.head_size();
  if (!is_gemma2) return add_sliding_layers(keys, config, keys.number("rope.freq_base_swa", 1e4));
  config.update({{"sliding_window", keys.size("attention.sliding_window", 4096)},
                 {"attn_logit_softcapping", keys.number("attn_logit_softcapping", 50)},
                 {"final_logit_softcapping", keys.number("final_logit_softcapping", 30)}});
}

void add_phi3(ArchitectureKeys& keys, Json& config) {
  config["original_max_position_embeddings"] =
      keys.size("rope.scaling.original_context_length", keys.size("context_length"));
}

void add_olmo3(ArchitectureKeys& keys, Json& config) {
  add_sliding_layers(keys, config, keys.number("rope.freq_base", 1e4));
}

void add_lfm2(ArchitectureKeys& keys, Json& config) {
  config.update({{"layer_types", hybrid_layer_types(keys, "conv")},
                 {"conv_L_cache", keys.size("shortconv.l_cache")},
                 {"norm_eps", config["rms_norm_eps"]},
                 {"block_auto_adjust_ff_dim", false}});
  if (keys.architecture() == "lfm2") return;
  add_experts(keys, config);
  config["num_dense_layers"] = keys.count("leading_dense_block_count");
}

void add_granite4(ArchitectureKeys& keys, Json& config) {
  config.update({{"layer_types", hybrid_layer_types(keys, "linear_attention")},
                 {"mamba_n_heads", keys.size("ssm.time_step_rank")},
                 {"mamba_n_groups", keys.size("ssm.group_count")},
                 {"mamba_d_state", keys.size("ssm.state_size")},
                 {"mamba_d_conv", keys.size("ssm.conv_kernel")},
                 {"embedding_multiplier", keys.number("embedding_scale", 1)},
                 {"attention_multiplier", keys.number("attention.scale", 1 / std::sqrt(keys.head_size()))},
                 {"residual_multiplier", keys.number("residual_scale", 1)},
                 {"logits_scaling", keys.number("logit_scale", 1)},
                 {"position_embedding_type", keys.flag("rope.scaling.finetuned", true) ? "rope" : "nope"},
                 {"shared_intermediate_size", config["intermediate_size"]},
                 {"num_local_experts", 0}});
  if (keys.count("expert_count", 0) == 0) return;
  add_experts(keys, config, "num_local_experts");
  config["shared_intermediate_size"] = keys.size("expert_shared_feed_forward_length");
}

void add_nemotron(ArchitectureKeys& keys, Json& config) {
  const bool has_experts = keys.architecture() == "nemotron_h_moe";
  Json types = hybrid_layer_types(keys, "linear_attention");
  for (size_t layer = 0; const int64_t width : keys.of_layers("feed_forward_length")) {
    if (width > 0) types[layer] = has_experts ? "moe" : "mlp";
    ++layer;
  }
  const int64_t heads = keys.size("ssm.time_step_rank");
  config.erase("rope_parameters");
  config.update({{"layers_block_type", types},
                 {"layer_norm_epsilon", config["rms_norm_eps"]},
                 {"mamba_num_heads", heads},
                 {"mamba_head_dim", keys.size("ssm.inner_size") / heads},
                 {"n_groups", keys.size("ssm.group_count")},
                 {"ssm_state_size", keys.size("ssm.state_size")},
                 {"conv_kernel", keys.size("ssm.conv_kernel")}});
  if (!has_experts) return;
  add_grouped_routing(keys, config);
  config["moe_shared_expert_intermediate_size"] = keys.size("expert_shared_feed_forward_length");
  if (const int64_t latent = keys.count("moe_latent_size", 0); latent > 0) config["moe_latent_size"] = latent;
}

void add_deepseek(ArchitectureKeys& keys, Json& config) {
  constexpr int64_t kSigmoid = 2;
  if (keys.count("expert_gating_func", 0) != kSigmoid)
    keys.refuse("expert_gating_func", "only DeepSeek-V3's is implemented");
  if (keys.has("attention.key_length_mla"))
    keys.refuse("attention.key_length_mla", "a split attn_kv_b is not implemented");
  const int64_t rotated = keys.size("rope.dimension_count");
  const int64_t query_rank = keys.count("attention.q_lora_rank", 0);
  add_grouped_routing(keys, config);
  config.update({{"head_dim", rotated},
                 {"qk_rope_head_dim", rotated},
                 {"qk_nope_head_dim", keys.head_size() - rotated},
                 {"v_head_dim", keys.size("attention.value_length")},
                 {"q_lora_rank", query_rank > 0 ? Json(query_rank) : Json()},
                 {"kv_lora_rank", keys.size("attention.kv_lora_rank")},
                 {"n_shared_experts", keys.size("expert_shared_count")},
                 {"first_k_dense_replace", keys.count("leading_dense_block_count", 0)},
                 {"num_nextn_predict_layers", 0}});
  Json& rope = config["rope_parameters"];
  rope.erase("partial_rotary_factor");
  if (rope["rope_type"] != "yarn") return;
  rope.erase("attention_factor");
  rope["mscale_all_dim"] = 10 * keys.number("rope.scaling.yarn_log_multiplier");
  rope["mscale"] = rope["mscale_all_dim"].get<double>();
}

void add_glm(ArchitectureKeys& keys, Json& config) {
  add_grouped_routing(keys, config);
  config.update({{"attention_bias", keys.has_tensor_in_a_block(".attn_q.bias")},
                 {"use_qk_norm", keys.has_tensor_in_a_block(".attn_q_norm.weight")},
                 {"n_shared_experts", keys.size("expert_shared_count")},
                 {"first_k_dense_replace", keys.count("leading_dense_block_count", 0)},
                 {"num_nextn_predict_layers", 0}});
}

struct Family {
  const char* model_type;
  void (*add_fields)(ArchitectureKeys& keys, Json& config);
};

const std::map<std::string, Family> kFamilies{{"deepseek2", {"deepseek_v3", add_deepseek}},
                                              {"gemma2", {"gemma2", add_gemma}},
                                              {"gemma3", {"gemma3_text", add_gemma}},
                                              {"glm4moe", {"glm4_moe", add_glm}},
                                              {"granitehybrid", {"granitemoehybrid", add_granite4}},
                                              {"lfm2", {"lfm2", add_lfm2}},
                                              {"lfm2moe", {"lfm2_moe", add_lfm2}},
                                              {"llama", {"llama", add_llama}},
                                              {"nemotron_h", {"nemotron_h", add_nemotron}},
                                              {"nemotron_h_moe", {"nemotron_h", add_nemotron}},
                                              {"olmo2", {"olmo3", add_olmo3}},
                                              {"phi3", {"phi3", add_phi3}},
                                              {"qwen2", {"qwen2", add_plain}},
                                              {"qwen2moe", {"qwen2_moe", add_qwen_moe}},
                                              {"qwen3", {"qwen3", add_plain}},
                                              {"qwen35", {"qwen3_5_text", add_qwen3_5}},
                                              {"qwen35moe", {"qwen3_5_moe_text", add_qwen3_5}},
                                              {"qwen3moe", {"qwen3_moe", add_qwen_moe}},
                                              {"qwen3next", {"qwen3_next", add_qwen3_5}},
                                              {"smollm3", {"smollm3", add_plain}}};

}  // namespace

bool reads_architecture(const std::string& name) {
  return kFamilies.contains(name);
}

Json hf_config(const File& file, const Header& header) {
  model::ConfigReader general(header.metadata, file.path());
  if (general.text("general.type", "model") == "adapter")
    throw InputError(
        "{} is an adapter for llama.cpp, which Braid does not read. Name the output_dir of the run that trained it",
        file.path());
  if (general.count("split.count", 1, 0) > 1)
    general.refuse("split.count", "join the parts first, with llama-gguf-split --merge");
  ArchitectureKeys keys(file, header);
  const auto family = kFamilies.find(keys.architecture());
  if (family == kFamilies.end())
    general.refuse("general.architecture", fmt::format("Braid reads {}", fmt::join(std::views::keys(kFamilies), ", ")));
  const auto embedding = header.tensors.find("token_embd.weight");
  if (embedding == header.tensors.end()) throw InputError("{} has no token_embd.weight", file.path());
  Json config{{"model_type", family->second.model_type}, {"vocab_size", embedding->second.shape[0]}};
  config.update(common_fields(keys));
  family->second.add_fields(keys, config);
  return config;
}

}  // namespace braid::gguf
