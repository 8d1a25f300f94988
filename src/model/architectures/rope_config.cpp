#include "model/architectures/rope_config.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/json.h"
#include "model/architectures/architectures.h"

namespace braid::model {
namespace {

constexpr double kTwoPi = 2 * std::numbers::pi;
constexpr double kDefaultBetaFast = 32;
constexpr double kDefaultBetaSlow = 1;

// Returns a scaling section without rope_theta, and with its type under rope_type. Null means no scaling.
Json scaling_of(const Json& config, const char* key) {
  const Json* section = find_member(config, key);
  if (section == nullptr || !section->is_object()) return nullptr;
  Json scaling = *section;
  if (!scaling.contains("rope_type")) scaling["rope_type"] = scaling.value("type", Json("default"));
  scaling.erase("type");
  scaling.erase("rope_theta");
  return scaling == Json{{"rope_type", "default"}} ? Json() : scaling;
}

double read_theta(ConfigReader& config) {
  std::optional<double> theta;
  for (ConfigReader holder : {config.section("rope_parameters"), config.section("rope_scaling"), config}) {
    if (holder.find("rope_theta") == nullptr) continue;
    if (theta && *theta != holder.positive("rope_theta")) {
      holder.refuse("rope_theta", fmt::format("the config also gives it as {}", *theta));
    }
    theta = holder.positive("rope_theta");
  }
  config.find("rope_theta");
  return theta ? *theta : find_architecture(config).default_theta;
}

double original_context(ConfigReader& config, ConfigReader& scaling) {
  const std::string key = "original_max_position_embeddings";
  if (config.find(key) != nullptr) return config.positive(key);
  return scaling.find(key) != nullptr ? scaling.positive(key) : config.positive("max_position_embeddings");
}

double yarn_factor(ConfigReader& config, ConfigReader& scaling) {
  if (scaling.find("factor") != nullptr) return scaling.positive("factor");
  return config.positive("max_position_embeddings") / original_context(config, scaling);
}

ConfigReader scaling_section(ConfigReader& config) {
  return config.section(scaling_of(config.object(), "rope_scaling").is_null() ? "rope_parameters" : "rope_scaling");
}

std::string key_of_type(ConfigReader& scaling) {
  return scaling.find("rope_type") != nullptr ? "rope_type" : "type";
}

// Each kind of scaling divides some frequencies by `factor`, and interpolates within a band. `scaled_share` gives how
// far each pair is scaled, from 0 to 1.
void scale_frequencies(std::vector<float>& frequencies, double factor, const auto& scaled_share) {
  for (size_t pair = 0; pair < frequencies.size(); ++pair) {
    const double share = std::clamp<double>(scaled_share(pair), 0, 1);
    frequencies[pair] = static_cast<float>(frequencies[pair] * (1 - share + share / factor));
  }
}

void scale_llama3(ops::RopeFrequencies& rope, ConfigReader& scaling, double context) {
  const double low = scaling.positive("low_freq_factor");
  const double high = scaling.positive("high_freq_factor");
  if (high <= low) scaling.refuse("high_freq_factor", "it must be above low_freq_factor");
  std::vector<float>& frequencies = rope.radians_per_token;
  scale_frequencies(frequencies, scaling.positive("factor"),
                    [&](size_t pair) { return (high - context * frequencies[pair] / kTwoPi) / (high - low); });
}

double yarn_mscale(double factor, double weight) {
  return factor <= 1 ? 1 : 0.1 * weight * std::log(factor) + 1;
}

void scale_yarn(ops::RopeFrequencies& rope, ConfigReader& config, ConfigReader& scaling, double theta) {
  const double context = original_context(config, scaling);
  const double factor = yarn_factor(config, scaling);
  const auto pairs = static_cast<double>(rope.radians_per_token.size());
  const auto correction_pair = [&](double rotations) {
    return pairs * std::log(context / (rotations * kTwoPi)) / std::log(theta);
  };
  double first = correction_pair(scaling.positive("beta_fast", kDefaultBetaFast));
  double last = correction_pair(scaling.positive("beta_slow", kDefaultBetaSlow));
  if (scaling.flag("truncate", true)) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, 2 * pairs - 1);
  const double band = last == first ? 0.001 : last - first;
  scale_frequencies(rope.radians_per_token, factor,
                    [&](size_t pair) { return (static_cast<double>(pair) - first) / band; });

  const auto gain = [&](double weight) { return yarn_mscale(factor, weight); };
  const double mscale = scaling.number("mscale", 0);
  const double mscale_all_dim = scaling.number("mscale_all_dim", 0);
  rope.amplitude = scaling.positive("attention_factor",
                                    mscale > 0 && mscale_all_dim > 0 ? gain(mscale) / gain(mscale_all_dim) : gain(1));
}

}  // namespace

ops::RopeFrequencies unscaled_rope(double theta, int64_t head_size) {
  // Rounded to fp32 at each step, as in transformers.
  ops::RopeFrequencies rope;
  for (int64_t i = 0; i < head_size; i += 2) {
    rope.radians_per_token.push_back(1 / std::pow(static_cast<float>(theta), static_cast<float>(i) / head_size));
  }
  return rope;
}

ops::RopeFrequencies read_rope(ConfigReader& config, int64_t head_size) {
  const double theta = read_theta(config);
  const Json old_scaling = scaling_of(config.object(), "rope_scaling");
  const Json new_scaling = scaling_of(config.object(), "rope_parameters");
  if (!old_scaling.is_null() && !new_scaling.is_null() && nlohmann::json(old_scaling) != nlohmann::json(new_scaling)) {
    config.refuse("rope_scaling", "it conflicts with rope_parameters");
  }
  ConfigReader scaling = scaling_section(config);
  for (ConfigReader* holder : {&config, &scaling}) holder->refuse_unless("partial_rotary_factor", 1);
  for (const char* kind : {"full_attention", "sliding_attention"}) scaling.refuse_unless(kind, nullptr);

  ops::RopeFrequencies rope = unscaled_rope(theta, head_size);
  const std::string type_key = key_of_type(scaling);
  const std::string type = scaling.text(type_key, "default");
  if (type == "linear") {
    scale_frequencies(rope.radians_per_token, scaling.positive("factor"), [](size_t) { return 1; });
  } else if (type == "llama3") {
    scale_llama3(rope, scaling, original_context(config, scaling));
  } else if (type == "yarn") {
    scale_yarn(rope, config, scaling, theta);
  } else if (type != "default") {
    scaling.refuse(type_key, "only default, linear, llama3 and yarn are implemented");
  }
  return rope;
}

RopeScaling read_rope_scaling(ConfigReader& config) {
  ConfigReader scaling = scaling_section(config);
  RopeScaling read{.type = scaling.text(key_of_type(scaling), "default"), .theta = read_theta(config)};
  if (read.type == "yarn") {
    read.factor = yarn_factor(config, scaling);
    read.original_context = original_context(config, scaling);
    read.has_usual_band = scaling.positive("beta_fast", kDefaultBetaFast) == kDefaultBetaFast &&
                          scaling.positive("beta_slow", kDefaultBetaSlow) == kDefaultBetaSlow &&
                          scaling.flag("truncate", true);
  } else if (read.type != "default") {
    read.factor = scaling.positive("factor");
  }
  return read;
}

double read_latent_score_gain(ConfigReader& config) {
  const double gain =
      yarn_mscale(read_rope_scaling(config).factor, scaling_section(config).number("mscale_all_dim", 0));
  return gain * gain;
}

void use_old_rope_spelling(Json& config) {
  ConfigReader reader(config, "config.json");
  const double theta = read_theta(reader);
  const Json scaling = scaling_of(config, "rope_scaling");
  config["rope_scaling"] = scaling.is_null() ? scaling_of(config, "rope_parameters") : scaling;
  config["rope_theta"] = theta;
  config.erase("rope_parameters");
}

void use_both_rope_spellings(Json& config) {
  use_old_rope_spelling(config);
  Json parameters = config["rope_scaling"].is_null() ? Json{{"rope_type", "default"}} : config["rope_scaling"];
  parameters["rope_theta"] = config["rope_theta"];
  config["rope_parameters"] = parameters;
}

}  // namespace braid::model
