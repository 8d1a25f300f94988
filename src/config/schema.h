#pragma once

#include "base/json_fwd.h"

namespace braid::config {

// Returns a JSON Schema of Braid's own YAML, for editors. It has each option's type and range, but no constraints
// between options.
Json config_schema();

}  // namespace braid::config
