#pragma once

#include "config/settings.h"

namespace braid {

// Sets each option that the file gives a value. Errors name the file and line.
void read_yaml(const Path& path, Settings& settings);

// The same from text, which errors call `path`. What is already set stays.
void fill_from_yaml(const std::string& text, const std::string& path, Settings& settings);

// What is set, each under its help.
std::string to_yaml(const Settings& settings);

}  // namespace braid
