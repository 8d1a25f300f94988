#pragma once

#include <string_view>

#include "text/jinja/syntax.h"

namespace braid::text::jinja {

// Bad syntax, or a tag that is not supported, is an Error.
Body parse(std::string_view source);

}  // namespace braid::text::jinja
