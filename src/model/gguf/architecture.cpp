#include "model/gguf/architecture.h"

#include <cmath>
#include <limits>

#include "base/log.h"
#include "model/architectures/read_config.h"
#include "model/gguf/tensors/experts.h"
#include "model/gguf/tensors/recurrent.h"

namespace braid::gguf {
namespace {

using model::AttentionSpec;
using model::RopeSpec;
using model::RopeType;

uint32_t as_count(double value) {
  return static_cast<uint32_t>(std::min<double>(value, std::numeric_limits<int32_t>::max()));
}

std::vector<float> divisors_of(const RopeSpec& rope, const std::vector<float>& frequencies) {
  std::vector<float> divisors = model::unscaled_rope(rope.theta, rope.frequencies.rotated_size()).radians_per_token;
  constexpr float kForNoRotation = 1e30F;
  for (size_t pair = 0; pair < divisors.size(); ++pair)
    divisors[pair] = frequencies[pair] > 0 ? divisors[pair] / frequencies[pair] : kForNoRotation;
  return divisors;
}

// Returns a dense layer's MLP or one expert, or null for another kind of layer.
const model::MlpSpec* mlp_in(const model::LayerSpec& layer) {
  const auto* moe = std::get_if<model::MoeSpec>(&layer);
  return moe != nullptr ? &moe->expert : std::get_if<model::MlpSpec>(&layer);
}

// Writes the keys that describe a model's layers. GGUF has one value of each for the whole model.
class KeyWriter {
 public:
  KeyWriter(const model::ModelConfig& model, model::ConfigReader& config, TargetArchitecture& target)
      : model_(model), config_(config), target_(target), layers_(model.all<AttentionSpec>()) {
    if (latent_ != nullptr) {
      // To llama.cpp it is plain attention, with heads that are expanded from the latents.
      expanded_ = {.query_heads = latent_->heads, .kv_heads = latent_->heads, .head_size = latent_->sizes.query()};
      expanded_.rope = latent_->rope;
      layers_.push_back(&expanded_);
    }
    for (const AttentionSpec* layer : layers_) window_ = std::max(window_, layer->scores.window);
  }

  void write() {
    if (layers_.empty()) config_.refuse("layer_types", "the export as GGUF needs at least one attention layer");
    check_what_llama_cpp_assumes();
    write_sizes();
    for (const auto& [key, value] : expert_keys(model_)) set(key, value);
    if (layers_.front()->rope) write_rope();
    if (target_.map.counts_shared_experts) write_shared_experts();
    if (latent_ != nullptr) write_latents();
    if (target_.map.is_hybrid) write_hybrid_layers();
    if (target_.map.reads_scales) write_scales();
    write_context();
    if (target_.map.sliding_period > 0) write_sliding_layers();
    if (target_.map.lists_layers) write_listed_layers();
  }

 private:
  const std::string& name() const { return target_.map.architecture; }
  void set(std::string_view key, Value value) {
    target_.metadata[fmt::format("{}.{}", name(), key)] = std::move(value);
  }
  void set_count(std::string_view key, double count) { set(key, as_count(count)); }
  void set_number(std::string_view key, double number) { set(key, static_cast<float>(number)); }

  // Returns the RoPE of the full layers, or if there are none, of the sliding ones.
  const RopeSpec& main_rope() const {
    const auto full = std::ranges::find(layers_, 0, [](const AttentionSpec* layer) { return layer->scores.window; });
    return *(full != layers_.end() ? *full : layers_.front())->rope;
  }

  const model::MlpSpec& main_mlp() const {
    const auto* dense = model_.first<model::MlpSpec>();
    return dense != nullptr ? *dense : model_.first<model::MoeSpec>()->expert;
  }

  void check_what_llama_cpp_assumes() const {
    const model::GgufMap& map = target_.map;
    if (main_mlp().activation != map.activation) {
      config_.refuse(
          config_.find("hidden_activation") != nullptr ? "hidden_activation" : "hidden_act",
          fmt::format("llama.cpp's {} always uses {}", name(), map.activation == Activation::silu ? "SiLU" : "GELU"));
    }
    if (map.reads_scales) return;
    const AttentionSpec& attention = *layers_.front();
    const double scale = map.score_scale > 0 ? map.score_scale : 1 / std::sqrt(attention.head_size);
    if (std::abs(scale * attention.scores.divisor_for(attention.head_size) - 1) > 1e-6) {
      config_.refuse("query_pre_attn_scalar",
                     fmt::format("llama.cpp's {} would take it to be {:g}", name(), 1 / (scale * scale)));
    }
  }

  void write_sizes() {
    const AttentionSpec& attention = *layers_.front();
    set_count("vocab_size", model_.vocabulary);
    set_count("block_count", model_.layers());
    set_count("embedding_length", model_.hidden);
    set_count("feed_forward_length", main_mlp().intermediate);
    set_count("attention.head_count", attention.query_heads);
    set_count("attention.head_count_kv", attention.kv_heads);
    set_count("attention.key_length", attention.head_size);
    set_count("attention.value_length", attention.head_size);
    set_number("attention.layer_norm_rms_epsilon", model_.final_norm.epsilon);
    if (attention.scores.softcap > 0) set_number("attn_logit_softcapping", attention.scores.softcap);
    if (model_.logit_softcap > 0) set_number("final_logit_softcapping", model_.logit_softcap);
  }

  void write_rope() {
    const RopeSpec& rope = main_rope();
    const RopeFrequencies& frequencies = rope.frequencies;
    set_count("rope.dimension_count", frequencies.rotated_size());
    set_number("rope.freq_base", rope.theta);
    if (target_.map.has_three_position_axes) {
      // The axes take the frequencies in turn. Where a published mrope_section stops that for the slowest ones,
      // llama.cpp would not turn them at all, so the split is always even.
      const auto pairs = static_cast<int32_t>(frequencies.rotated_size() / 2);
      set("rope.dimension_sections", std::vector{(pairs + 2) / 3, (pairs + 1) / 3, pairs / 3, 0});
    }
    double own_gain = 1;  // the attention factor that llama.cpp applies by itself
    if (target_.map.lists_layers) {
      target_.rope_divisors["rope_freqs.weight"] = divisors_of(rope, frequencies.radians_per_token);
    } else if (rope.type == RopeType::linear) {
      set("rope.scaling.type", std::string("linear"));
      set_number("rope.scaling.factor", rope.factor);
    } else if (rope.type == RopeType::yarn && rope.has_usual_betas &&
               (rope.truncates || target_.map.scales_sliding_rope)) {
      if (!rope.truncates)
        log::warn("llama.cpp ignores this model's truncate: false, so a few of its RoPE frequencies differ slightly");
      set("rope.scaling.type", std::string("yarn"));
      set_number("rope.scaling.factor", rope.factor);
      set_count("rope.scaling.original_context_length", rope.original_context);
      if (latent_ == nullptr) own_gain = 1 + 0.1 * std::log(std::max(rope.factor, 1.0));
    } else if (rope.type == RopeType::longrope) {
      set_count("rope.scaling.original_context_length", rope.original_context);
      target_.rope_divisors["rope_factors_short.weight"] = divisors_of(rope, frequencies.radians_per_token);
      target_.rope_divisors["rope_factors_long.weight"] = divisors_of(rope, frequencies.long_radians_per_token);
      log::note(
          "llama.cpp uses the RoPE for long sequences whenever its context is above {0} tokens. For shorter "
          "ones, run it with a context of {0}.",
          as_count(rope.original_context));
    } else if (rope.type != RopeType::unscaled) {
      if (!target_.map.reads_rope_divisors) {
        throw InputError("{}: llama.cpp's {} cannot scale RoPE by {}", config_.origin(), name(),
                         rope.type == RopeType::yarn ? "yarn with another beta_fast, beta_slow or truncate" : "llama3");
      }
      target_.rope_divisors["rope_freqs.weight"] = divisors_of(rope, frequencies.radians_per_token);
    }
    if (const double gain = frequencies.amplitude / own_gain; std::abs(gain - 1) > 1e-6)
      set_number("rope.scaling.attn_factor", gain);
    if (const std::optional<RopeFrequencies>& of_queries = layers_.front()->query_rope) {
      set_number("attention.temperature_scale", of_queries->growth);
      set_count("rope.scaling.original_context_length", of_queries->growth_period);
    }
  }

  // Where llama.cpp ignores the sliding window, that makes no difference as long as the context fits in the window.
  void write_context() {
    const RopeSpec rope = layers_.front()->rope ? main_rope() : RopeSpec();
    auto context = static_cast<double>(config_.count("max_position_embeddings"));
    if (rope.type == RopeType::yarn) context = std::max(context, rope.original_context * rope.factor);
    if (target_.map.sliding_period == 0 && !target_.map.lists_layers && window_ > 0 && window_ < as_count(context)) {
      log::warn("llama.cpp ignores this model's sliding_window, so the file's context is {} tokens, and not {}",
                window_, as_count(context));
      context = static_cast<double>(window_);
    }
    set_count("context_length", context);
  }

  void write_shared_experts() {
    const model::MoeSpec& moe = *model_.first<model::MoeSpec>();
    set_count("expert_shared_count",
              static_cast<double>(moe.shared->intermediate) / static_cast<double>(moe.expert.intermediate));
  }

  void write_latents() {
    set_count("attention.value_length", latent_->sizes.value);
    set_count("attention.q_lora_rank", latent_->sizes.query_rank);
    set_count("attention.kv_lora_rank", latent_->sizes.kv_rank);
    const RopeSpec& rope = latent_->rope;
    if (rope.type == RopeType::yarn && rope.factor > 1)
      set_number("rope.scaling.yarn_log_multiplier", (std::sqrt(rope.score_gain) - 1) / std::log(rope.factor));
  }

  void write_hybrid_layers() {
    const Metadata keys = recurrent_keys(model_);
    if (keys.empty()) config_.refuse("layer_types", fmt::format("llama.cpp's {} needs a recurrent layer", name()));
    for (const auto& [key, value] : keys) set(key, value);
    if (const auto* mamba = model_.first<model::Mamba2Spec>();
        mamba != nullptr && mamba->sizes.values() % mamba->sizes.key_size != 0)
      throw InputError("{}: llama.cpp's Mamba-2 needs the state size to divide the layer's width", config_.origin());
    const int64_t period = target_.map.attention_period;
    std::vector<int32_t> kv_heads;
    std::vector<int32_t> mlp_widths;
    for (const model::BlockSpec& block : model_.blocks) {
      const model::MlpSpec* mlp = mlp_in(block.back().layer);
      mlp_widths.push_back(mlp != nullptr ? static_cast<int32_t>(mlp->intermediate) : 0);
      const auto* attention = std::get_if<AttentionSpec>(&block[0].layer);
      kv_heads.push_back(attention != nullptr ? static_cast<int32_t>(attention->kv_heads) : 0);
      if (period > 0 && (attention != nullptr) != (std::ssize(kv_heads) % period == 0))
        config_.refuse("layer_types", fmt::format("llama.cpp's {} needs attention at a fixed interval", name()));
    }
    if (std::ranges::count(mlp_widths, 0) > 0) set("feed_forward_length", mlp_widths);
    if (period > 0) {
      set_count("full_attention_interval", period);
    } else {
      set("attention.head_count_kv", kv_heads);
    }
  }

  void write_scales() {
    const AttentionSpec& attention = *layers_.front();
    set_number("embedding_scale", model_.embedding_scale);
    set_number("attention.scale", attention.scores.scale_for(attention.head_size));
    set_number("residual_scale", model_.blocks[0][0].scale);
    set_number("logit_scale", model_.logit_divisor);
    // llama.cpp's Granite takes this key to say whether there is any RoPE.
    set("rope.scaling.finetuned", attention.rope.has_value());
  }

  void write_sliding_layers() {
    const int64_t period = target_.map.sliding_period;
    for (int64_t layer = 0; layer < std::ssize(layers_); ++layer) {
      if ((layers_[layer]->scores.window > 0) != ((layer + 1) % period != 0))
        config_.refuse("layer_types",
                       fmt::format("in llama.cpp's {}, only the last of each {} layers is full", name(), period));
    }
    write_sliding_attention(*layers_.front());
  }

  void write_sliding_attention(const AttentionSpec& sliding) {
    const RopeSpec& rope = *sliding.rope;
    if (rope.type != RopeType::unscaled && !target_.map.scales_sliding_rope)
      config_.refuse("rope_parameters", fmt::format("llama.cpp's {} cannot scale the RoPE of sliding layers", name()));
    set_count("attention.sliding_window", window_);
    set_number("rope.freq_base_swa", rope.theta);
  }

  void write_listed_layers() {
    const auto sliding = std::ranges::find_if(layers_, [](const auto* layer) { return layer->scores.window > 0; });
    if (sliding == layers_.end())
      config_.refuse("layer_types", fmt::format("llama.cpp's {} needs a sliding layer", name()));
    write_sliding_attention(**sliding);
    std::vector<int32_t> slides;
    std::vector<int32_t> kv_heads;
    std::vector<int32_t> mlp_widths;
    for (int64_t index = 0; const AttentionSpec* layer : layers_) {
      slides.push_back(static_cast<int32_t>(layer->scores.window > 0));
      if (layer->head_size != (slides.back() != 0 ? *sliding : layers_.back())->head_size)
        config_.refuse("per_layer_config", "llama.cpp needs one head_dim for each type of layer");
      kv_heads.push_back(static_cast<int32_t>(layer->kv_heads));
      const model::LayerSpec& second = model_.blocks[index++][1].layer;
      const auto* moe = std::get_if<model::MoeSpec>(&second);
      mlp_widths.push_back(static_cast<int32_t>((moe != nullptr ? *moe->shared : *mlp_in(second)).intermediate));
    }
    const int64_t sharing = std::ranges::count(layers_, model::KeysAndValues::of_earlier_layer, &AttentionSpec::source);
    if (const int64_t own = model_.layers() - sharing; sharing > 0 && (slides[own - 1] != 0 || slides[own - 2] == 0))
      config_.refuse("num_kv_shared_layers", "llama.cpp needs a sliding and then a full layer just before those");
    set("attention.sliding_window_pattern", slides);
    set("attention.head_count_kv", kv_heads);
    set("feed_forward_length", mlp_widths);
    for (const std::string key : {"attention.key_length", "attention.value_length", "rope.dimension_count"}) {
      set_count(key, layers_.back()->head_size);
      set_count(key + "_swa", (*sliding)->head_size);
    }
    set_count("attention.shared_kv_layers", sharing);
    set_count("embedding_length_per_layer_input", model_.per_layer_width);
    // Without this key, llama.cpp would cap the logits at 30.
    set_number("final_logit_softcapping", model_.logit_softcap);
  }

  const model::ModelConfig& model_;
  model::ConfigReader& config_;
  TargetArchitecture& target_;
  std::vector<const AttentionSpec*> layers_;
  const model::LatentAttentionSpec* latent_ = model_.first<model::LatentAttentionSpec>();
  AttentionSpec expanded_;
  int64_t window_ = 0;
};

}  // namespace

TargetArchitecture target_architecture(const model::Pretrained& pretrained) {
  const Json text_config = model::text_config_with_defaults(pretrained.config_json);
  model::ConfigReader config(text_config, pretrained.source.base / "config.json");
  const model::Architecture& architecture = pretrained.config.architecture->text_architecture();
  if (architecture.gguf == nullptr) config.refuse("model_type", "its export as GGUF is not implemented");

  TargetArchitecture target{.map = architecture.gguf(config, pretrained.config)};
  target.metadata["general.architecture"] = target.map.architecture;
  KeyWriter(pretrained.config, config, target).write();
  return target;
}

}  // namespace braid::gguf
