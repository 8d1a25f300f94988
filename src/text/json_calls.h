#pragma once

#include <vector>

#include "text/call_syntax.h"

namespace braid::text {

// Consumes an object with a name and arguments, or a list of them. Returns the calls, or none if any is malformed.
std::vector<CalledTool> take_json_calls(std::string_view& text);

}  // namespace braid::text
