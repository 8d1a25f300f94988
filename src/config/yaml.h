#pragma once

#include "config/settings.h"

namespace braid::config {

// Sets each option that the YAML text gives a value, unless it is set already. `name` identifies the text in errors.
void fill_from_yaml(const std::string& text, const std::string& name, Settings& settings);

// Returns a YAML config of the options that are set, each under its help text. It needs no other tool's file.
std::string to_yaml(const Settings& settings);

// Returns YAML for every train option that has a value in `resolved`, each with its source in a comment.
std::string with_sources(const Settings& settings, const Options& resolved);

}  // namespace braid::config
