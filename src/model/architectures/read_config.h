#pragma once

#include "base/specs/length_limit.h"
#include "model/specs/architecture.h"

// From a config.json to the description of a model, and back. A wrapper keeps the text model's fields in text_config.
namespace braid::model {

// Throws an InputError, which lists the known architectures, unless the config names one of them.
const Architecture& find_architecture(ConfigReader& config);

// An unknown architecture, or an unimplemented field that changes what the model computes, is an error that names it.
// `origin` is the file's name, for messages.
ModelConfig read_model_config(const Json& config, const std::string& origin);

// Describes the model's vision tower, or throws an InputError that says why it has none that Braid can run.
TowerSpec read_tower(const Json& config, const std::string& origin);

// Returns the object that holds the text model's fields: a wrapper's text_config, or else the config itself.
Json& text_section(Json& config);
const Json& text_section(const Json& config);
const Json& text_section(Json&& config) = delete;
// Returns that object with the architecture's defaults filled in, if the architecture is known.
Json text_config_with_defaults(const Json& config);

LengthLimit length_limit_of(const Json& config);

// Returns the config with `overrides` applied, and without the fields that were derived from overridden ones. In a
// wrapper they apply to the text model.
Json overridden(Json config, const Json& overrides);

// Returns the config.json for an export of `model`, which was read from `config`.
Json exported_config(Json config, const ModelConfig& model);

}  // namespace braid::model
