#pragma once

#include <optional>
#include <string_view>

#include "base/json.h"

namespace braid::text {

// Consumes and returns the value at the start of `text`, which is a Python literal, JSON, or a mix of the two, as
// templates write them. Returns nullopt if there is none, and `text` is then partly consumed.
std::optional<Json> take_python_literal(std::string_view& text);

}  // namespace braid::text
