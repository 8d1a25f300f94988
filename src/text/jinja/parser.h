#pragma once

#include <string_view>

#include "text/jinja/syntax.h"

namespace braid::text::jinja {

// Throws Error for bad syntax or an unsupported tag.
Body parse(std::string_view source);

}  // namespace braid::text::jinja
