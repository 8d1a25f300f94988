#include "model/architectures/read_config.h"

#include <fmt/ranges.h>

#include "base/json.h"
#include "model/architectures/registry.h"
#include "model/specs/decoder.h"

namespace braid::model {
namespace {

bool has_model_type(const Json* config, const Architecture* architecture) {
  const Json* type = config != nullptr ? find_member(*config, "model_type") : nullptr;
  return type != nullptr && architecture != nullptr && *type == architecture->model_type;
}

// A wrapper that takes several text models has an architecture for each, of which the first is its default.
const Architecture* known_architecture(const Json& config) {
  const Architecture* found = nullptr;
  for (const Architecture* architecture : architectures()) {
    if (!has_model_type(&config, architecture)) continue;
    if (found == nullptr || has_model_type(find_member(config, "text_config"), architecture->text))
      found = architecture;
  }
  return found;
}

bool has_text_config(const Json& config) {
  const Architecture* architecture = known_architecture(config);
  const Json* section = find_member(config, "text_config");
  return architecture != nullptr && architecture->text != nullptr && section != nullptr && section->is_object();
}

Shape read_fp8_block(ConfigReader& config) {
  if (config.find("quantization_config") == nullptr) return {};
  ConfigReader section = config.section("quantization_config");
  // The tensors of bitsandbytes and of MXFP4 describe themselves.
  if (section.text("quant_method", "") == "mxfp4") return {};
  if (section.text("quant_method", "") == "bitsandbytes" && section.flag("load_in_4bit", false)) return {};
  const Json* block = section.find("weight_block_size");
  if (section.text("quant_method", "") != "fp8" || block == nullptr) {
    config.refuse(
        "quantization_config",
        "the only quantised checkpoints that Braid reads are block-scaled fp8, MXFP4 and bitsandbytes' 4-bit, so "
        "use the original model");
  }
  section.refuse_unless("fmt", "e4m3");
  section.refuse_unless("activation_scheme", "dynamic");
  Shape sizes = section.counts("weight_block_size");
  if (sizes.size() != 2) section.refuse("weight_block_size", "it must be two numbers: rows and columns");
  return sizes;
}

// transformers derives these fields when it saves a config, and would trust the stale values when it loads one.
void drop_derived_fields(Json& config, const Json& overrides, const RopeRules& rope) {
  const auto overrides_any = [&](std::initializer_list<const char*> keys) {
    return std::ranges::any_of(keys, [&](const char* key) { return overrides.contains(key); });
  };
  if (overrides_any({"rope_theta", "rope_scaling", "rope_parameters"})) use_old_rope_spelling(config, rope);
  if (overrides.contains("rope_parameters")) config.erase("rope_scaling");
  for (const char* section : {"rope_scaling", "rope_parameters"}) {
    if (overrides.contains(section) && overrides[section].contains("rope_theta")) config.erase("rope_theta");
  }
  if (overrides_any({"num_hidden_layers", "use_sliding_window", "max_window_layers", "sliding_window_pattern",
                     "full_attention_interval", "full_attn_idxs"}))
    config.erase("layer_types");
  if (overrides.contains("num_hidden_layers")) config.erase("mlp_layer_types");
  if (overrides.contains("hybrid_override_pattern")) {
    for (const char* key : {"layers_block_type", "num_hidden_layers"}) config.erase(key);
  }
  if (overrides.contains("no_rope_layer_interval")) config.erase("no_rope_layers");
  if (overrides_any({"num_experts", "n_routed_experts"})) config.erase("num_local_experts");
  if (overrides.contains("num_local_experts")) {
    for (const char* other_name : {"num_experts", "n_routed_experts"}) config.erase(other_name);
  }
  if (overrides.contains("qk_rope_head_dim")) config.erase("head_dim");
  if (overrides_any({"qk_rope_head_dim", "qk_nope_head_dim"})) config.erase("qk_head_dim");
  if (overrides.contains("model_type")) config.erase("architectures");
}

}  // namespace

const Architecture& find_architecture(ConfigReader& config) {
  config.text("model_type");
  if (const Architecture* known = known_architecture(config.object())) return *known;
  std::vector<std::string_view> types;
  for (const Architecture* architecture : architectures()) {
    if (std::ranges::count(types, architecture->model_type) == 0) types.push_back(architecture->model_type);
  }
  config.refuse("model_type", fmt::format("the architectures implemented are {}", fmt::join(types, ", ")));
}

ModelConfig read_model_config(const Json& config, const std::string& origin) {
  ConfigReader whole(config, origin);
  const Architecture& architecture = find_architecture(whole);
  whole.refuse_unless("architectures", Json::array({architecture.class_name}));
  const bool is_wrapper = architecture.text != nullptr;
  if (is_wrapper && !has_text_config(config)) whole.refuse("text_config", "it must be the text model's config");

  const Json text_config = text_config_with_defaults(config);
  ConfigReader text(text_config, is_wrapper ? origin + ": text_config" : origin);
  text.refuse_unless("model_type", architecture.text_architecture().model_type);
  ModelConfig model = read_decoder(text, architecture);
  model.fp8_block = read_fp8_block(whole);
  if (is_wrapper) {
    model.body_module = architecture.text_module;
    model.tied = whole.flag("tie_word_embeddings", model.tied);
  }
  architecture.text_architecture().describe(text, model);
  model.fields_read = text.asked();
  model.fields_read.insert(whole.asked().begin(), whole.asked().end());
  return model;
}

TowerSpec read_tower(const Json& config, const std::string& origin) {
  ConfigReader whole(config, origin);
  const Architecture& architecture = find_architecture(whole);
  if (!config.contains("vision_config")) throw InputError("it has no vision tower");
  if (architecture.describe_tower == nullptr)
    throw InputError("the vision tower of {} is not implemented", architecture.model_type);
  return architecture.describe_tower(whole, read_model_config(config, origin));
}

Json& text_section(Json& config) {
  return has_text_config(config) ? config["text_config"] : config;
}

const Json& text_section(const Json& config) {
  return has_text_config(config) ? config["text_config"] : config;
}

Json text_config_with_defaults(const Json& config) {
  const Architecture* architecture = known_architecture(config);
  Json filled = architecture != nullptr ? Json::parse(architecture->text_architecture().defaults) : Json::object();
  filled.update(text_section(config));
  return filled;
}

LengthLimit length_limit_of(const Json& config) {
  const Architecture* architecture = known_architecture(config);
  const char* field = architecture != nullptr ? architecture->text_architecture().length_limit : nullptr;
  if (field == nullptr) return {};
  const Json text_config = text_config_with_defaults(config);
  return {ConfigReader(text_config, "config.json").count(field), field};
}

Json overridden(Json config, const Json& overrides) {
  const Architecture* architecture = known_architecture(config);
  if (has_text_config(config)) {
    // A wrapper repeats a few of the text model's fields, such as eos_token_id, and its own copies take precedence.
    for (const auto& [key, value] : overrides.items()) {
      if (config.contains(key) && !config[key].is_object() && key != "model_type") config[key] = value;
    }
  }
  Json& text = text_section(config);
  drop_derived_fields(text, overrides, architecture != nullptr ? architecture->text_architecture().rope : RopeRules());
  text.update(overrides);
  return config;
}

Json exported_config(Json config, const ModelConfig& model) {
  // The weights are written unquantised, and no remote code is copied. _name_or_path is often a folder on the machine
  // that saved the base.
  for (const char* key : {"quantization_config", "auto_map", "_name_or_path"}) config.erase(key);
  config["architectures"] = {model.architecture->class_name};
  config["tie_word_embeddings"] = model.tied;
  Json& text = text_section(config);
  text["tie_word_embeddings"] = model.tied;
  if (model.prediction_blocks > 0) {
    text["num_nextn_predict_layers"] = 0;
    text.erase("num_mtp_layers");
  }
  use_both_rope_spellings(text, model.architecture->text_architecture().rope);
  return config;
}

}  // namespace braid::model
