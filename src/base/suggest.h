#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace braid {

// Returns the name with the smallest edit distance from `typed`, or one that `typed` abbreviates. Returns nothing if no
// name is close, since a distant suggestion misleads.
std::optional<std::string> nearest_name(std::string_view typed, const std::vector<std::string>& names);

// Returns "; the nearest is NAME" for the end of a message, or an empty string.
std::string suggestion(std::string_view typed, const std::vector<std::string>& names);

}  // namespace braid
