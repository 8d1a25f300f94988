#pragma once

#include <string>
#include <string_view>

#include "text/jinja/arguments.h"

// Python's format strings.
namespace braid::text::jinja {

// Implement `pattern % values` and `pattern.format(...)`.
std::string format_percent(std::string_view pattern, const Value& values);
std::string format_braces(std::string_view pattern, const Arguments& arguments);

// Pads `text` to `width` characters. `align` is a format spec's <, >, ^ or =, or c for str.center, which splits odd
// padding differently from ^.
std::string pad(std::string_view text, int64_t width, char align, std::string_view fill);

}  // namespace braid::text::jinja
