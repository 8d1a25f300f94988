#pragma once

#include <vector>

#include "text/call_syntax.h"

namespace braid::text {

// Consumes a list such as [f(a='x', b=1), g()] and returns its calls, or none if it is malformed. With `raw_strings`,
// an argument that is a string has no escapes, and may hold its own quote character.
std::vector<CalledTool> take_python_calls(std::string_view& text, bool raw_strings);

// Writes one item of such a list.
std::string python_call(std::string_view name, const Json& arguments);

}  // namespace braid::text
