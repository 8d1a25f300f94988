#pragma once

#include "config/settings.h"

namespace braid::config {

// A file of recipes/, built into the program. Its first two lines are comments, with the summary and the hardware.
struct Recipe {
  std::string name;
  std::string summary;
  std::string hardware;  // in the syntax of the `hardware` option
  std::string text;
};

std::vector<Recipe> recipes();
Recipe find_recipe(const std::string& name);

// If the settings name a recipe, fills in the options that they leave unset from it.
void apply_recipe(Settings& settings);

// Returns the built-in config.json of a model that a recipe names.
std::optional<std::string_view> builtin_model_config(const std::string& model);

}  // namespace braid::config
