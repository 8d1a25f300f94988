#pragma once

#include "config/settings.h"

namespace braid {

// Sets each option that the file gives a value. Errors name the file and line.
void read_yaml(const Path& path, Settings& settings);

}  // namespace braid
