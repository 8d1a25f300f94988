#pragma once

#include "config/settings.h"

namespace braid::config {

// Sets each option that the text gives a value, unless it is set already. Errors call the text `name`.
void fill_from_yaml(const std::string& text, const std::string& name, Settings& settings);

// A config of what is set, each under its help. It needs no other tool's file beside it.
std::string to_yaml(const Settings& settings);

// Every option of train that has a value in `resolved`, each with where that came from.
std::string with_sources(const Settings& settings, const Options& resolved);

}  // namespace braid::config
