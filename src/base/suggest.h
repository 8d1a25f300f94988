#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace braid {

// The name that the fewest edits make of `typed`, or that it abbreviates. Nothing if all are far from it, since a far
// suggestion misleads.
std::optional<std::string> nearest_name(std::string_view typed, const std::vector<std::string>& names);

// "; the nearest is NAME" for the end of a message, or nothing.
std::string suggestion(std::string_view typed, const std::vector<std::string>& names);

}  // namespace braid
