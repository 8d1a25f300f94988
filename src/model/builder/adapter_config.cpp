#include "model/builder/adapter_config.h"

#include <algorithm>
#include <cmath>
#include <regex>

#include <fmt/ranges.h>

#include "base/error.h"
#include "model/specs/config_reader.h"

namespace braid::model {
namespace {

// std::regex is good enough here, since module names are a few dozen ASCII characters.
std::function<bool(const std::string&)> whole_match(const std::string& pattern, ConfigReader& reader,
                                                    const std::string& key) {
  if (pattern.size() > 2000) reader.refuse(key, "a regular expression may have 2,000 characters at most");
  try {
    return [regex = std::regex(pattern)](const std::string& module) { return std::regex_match(module, regex); };
  } catch (const std::regex_error& error) {
    reader.refuse(key, fmt::format("that is not a regular expression that Braid reads: {}", error.what()));
  }
}

bool names_any(const std::vector<std::string>& names, const std::string& module) {
  return std::ranges::any_of(names, [&](const std::string& name) { return names_module(name, module); });
}

// The field is a list of name suffixes, or one regular expression.
std::function<bool(const std::string&)> read_modules(ConfigReader& reader, const std::string& key) {
  const Json* value = reader.find(key);
  if (value != nullptr && *value == "all-linear")
    return [](const std::string& module) { return module != "lm_head" && !is_embedding(module); };
  if (value != nullptr && value->is_string()) return whole_match(reader.text(key), reader, key);
  return [names = reader.texts(key)](const std::string& module) { return names_any(names, module); };
}

std::vector<int64_t> read_layers(ConfigReader& reader) {
  const Json* value = reader.find("layers_to_transform");
  if (value == nullptr) return {};
  const Json list = value->is_array() ? *value : Json::array({*value});
  if (!std::all_of(list.begin(), list.end(), std::mem_fn(&Json::is_number_integer))) {
    reader.refuse("layers_to_transform", "it must be a list of layer numbers");
  }
  if (const Json* pattern = reader.find("layers_pattern"); pattern != nullptr && *pattern != Json::array({"layers"})) {
    reader.refuse_unless("layers_pattern", "layers");
  }
  return list.get<std::vector<int64_t>>();
}

// A plain list applies to the embedding. An object gives a list for each module that it names.
std::map<std::string, std::vector<int64_t>> read_token_ids(ConfigReader& reader) {
  const std::string key = "trainable_token_indices";
  const Json* value = reader.find(key);
  if (value == nullptr) return {};
  const Json lists = value->is_object() ? *value : Json::object({{"embed_tokens", *value}});
  const auto is_id = [](const Json& id) { return id.is_number_integer() && id.get<int64_t>() >= 0; };
  std::map<std::string, std::vector<int64_t>> ids;
  for (const auto& [name, list] : lists.items()) {
    if (!is_embedding(name) && name != "lm_head") reader.refuse(key, "it may name only the embedding and lm_head");
    if (!list.is_array() || !std::all_of(list.begin(), list.end(), is_id)) reader.refuse(key, "it must list token ids");
    if (list.get<std::set<int64_t>>().size() != list.size()) reader.refuse(key, "it lists a token twice");
    ids[name] = list.get<std::vector<int64_t>>();
  }
  return ids;
}

// Any field that was not read must be off, so that a field from a later PEFT version is never silently ignored.
void refuse_unknown_fields(ConfigReader& reader) {
  for (const char* ignored : {"base_model_name_or_path", "revision", "inference_mode", "auto_mapping", "peft_version",
                              "megatron_core", "qalora_group_size", "ensure_weight_tying", "modules_to_tie",
                              "eva_config", "runtime_config", "layers_pattern"}) {
    reader.find(ignored);
  }
  reader.refuse_unless("task_type", "CAUSAL_LM");
  reader.refuse_unless("bias", "none");
  const Json* init = reader.find("init_lora_weights");
  if (init != nullptr && !init->is_boolean() && *init != "gaussian" && *init != "orthogonal" && *init != "eva") {
    reader.refuse("init_lora_weights", "such an adapter needs changed base weights; PEFT can save it as plain LoRA");
  }
  for (const auto& [key, value] : reader.object().items()) {
    if (!reader.asked().contains(key) && !value.empty() && value != false)
      reader.refuse(key, "that is not implemented");
  }
}

double override_or(double fallback, const auto& overrides, const std::string& module) {
  const auto found = std::ranges::find_if(overrides, [&](const auto& entry) { return entry.first(module); });
  return found == overrides.end() ? fallback : found->second;
}

}  // namespace

bool names_module(std::string_view name, std::string_view module) {
  return module == name || (module.ends_with(name) && module[module.size() - name.size() - 1] == '.');
}

bool holds_module(std::string_view name, std::string_view module) {
  return fmt::format(".{}.", module).find(fmt::format(".{}.", name)) != std::string::npos;
}

bool is_embedding(std::string_view module) {
  return names_module("embed_tokens", module) || names_module("embeddings", module);
}

AdapterConfig::AdapterConfig(Json fields, const std::string& origin) : fields_(std::move(fields)) {
  ConfigReader reader(fields_, origin);
  if (reader.text("peft_type") != "LORA") reader.refuse("peft_type", "only LORA is implemented");
  parameters_ = reader.texts("target_parameters");
  if (reader.find("target_modules") == nullptr && parameters_.empty())
    reader.refuse("target_modules", "it must name the adapted layers");
  targeted_ = read_modules(reader, "target_modules");
  excluded_ = read_modules(reader, "exclude_modules");
  saved_ = reader.texts("modules_to_save");
  layers_ = read_layers(reader);
  token_ids_ = read_token_ids(reader);
  rank_ = reader.count("r");
  alpha_ = reader.number("lora_alpha");
  rank_stabilised_ = reader.flag("use_rslora", false);
  is_dora_ = reader.flag("use_dora", false);
  dropout_ = reader.number("lora_dropout", 0);
  if (dropout_ >= 1) reader.refuse("lora_dropout", "it must be below 1");
  for (PatternOverrides* overrides : {&ranks_, &alphas_}) {
    ConfigReader patterns = reader.section(overrides == &ranks_ ? "rank_pattern" : "alpha_pattern");
    for (const auto& [pattern, value] : patterns.object().items()) {
      overrides->emplace_back(whole_match(fmt::format("(.*\\.)?({})", pattern), patterns, pattern),
                              overrides == &ranks_ ? patterns.count(pattern) : patterns.number(pattern));
    }
  }
  refuse_unknown_fields(reader);
}

bool AdapterConfig::adapts(const std::string& module) const {
  const auto in_layer = [&](int64_t layer) { return holds_module(fmt::format("layers.{}", layer), module); };
  if (names_any(parameters_, module + ".weight")) return !saves(module);
  const Json targets = fields_.value("target_modules", Json());
  const bool named_in_full = std::find(targets.begin(), targets.end(), module) != targets.end();
  return targeted_(module) && !excluded_(module) && !saves(module) &&
         (layers_.empty() || named_in_full || std::ranges::any_of(layers_, in_layer));
}

bool AdapterConfig::saves(const std::string& module) const {
  return std::ranges::any_of(saved_, [&](const std::string& name) { return holds_module(name, module); });
}

std::vector<int64_t> AdapterConfig::token_ids(const std::string& module) const {
  for (const auto& [name, ids] : token_ids_) {
    if (names_module(name, module) || (is_embedding(name) && is_embedding(module))) return ids;
  }
  return {};
}

int64_t AdapterConfig::rank(const std::string& module) const {
  return static_cast<int64_t>(override_or(static_cast<double>(rank_), ranks_, module));
}

double AdapterConfig::scale(const std::string& module) const {
  return scale_of(override_or(alpha_, alphas_, module), rank(module));
}

std::optional<LoraShape> AdapterConfig::of_experts(const std::string& parameter,
                                                   const std::vector<std::string>& fused) const {
  const std::string experts = parameter.substr(0, parameter.rfind('.'));
  if (saves(experts)) return std::nullopt;
  const auto count = std::ranges::count_if(fused, [&](const std::string& name) {
    return adapts(fmt::format("{}.{}", experts, name)) || adapts(fmt::format("{}.0.{}", experts, name));
  });
  if (count > 0 && count < std::ssize(fused)) {
    throw InputError("LoRA on experts takes {} together, since they are one matrix. Name both, or neither",
                     fmt::join(fused, " and "));
  }
  if (count > 1) return LoraShape{count * rank_, scale_of(static_cast<double>(count) * alpha_, count * rank_)};
  if (count == 0 && !names_any(parameters_, parameter)) return std::nullopt;
  return LoraShape{rank(parameter), scale(parameter)};
}

double AdapterConfig::scale_of(double alpha, int64_t rank) const {
  return alpha / (rank_stabilised_ ? std::sqrt(rank) : static_cast<double>(rank));
}

}  // namespace braid::model
