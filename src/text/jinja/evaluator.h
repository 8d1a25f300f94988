#pragma once

#include <string>

#include "text/jinja/syntax.h"

namespace braid::text::jinja {

// Runs a template within the limits of limits.h. `variables` maps names to values. Any failure throws an Error with its
// line number. With `is_strict`, printing an undefined name is a failure too.
std::string render(const Body& body, const Entries& variables, bool is_strict = false);

}  // namespace braid::text::jinja
