#pragma once

#include "base/json_fwd.h"
#include "text/jinja/value.h"

namespace braid::text::jinja {

// The returned value borrows its strings from `json`.
Value to_value(const Json& json);

}  // namespace braid::text::jinja
