#pragma once

#include <cstdlib>
#include <string>

namespace braid {

// Returns an environment variable's value, or an empty string if it is not set.
inline std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

}  // namespace braid
