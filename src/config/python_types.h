#pragma once

#include <string>

namespace braid::config {

// Returns the contents of python/braid/options.py: a TypedDict of each function's options.
std::string python_types();

}  // namespace braid::config
