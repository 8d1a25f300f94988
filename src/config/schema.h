#pragma once

#include "base/json_fwd.h"

namespace braid::config {

// A JSON Schema of Braid's own YAML, for editors. It has each value's type and range, and not what they need of each
// other.
Json config_schema();

}  // namespace braid::config
