#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace braid {

// The name that the fewest edits make of `typed`. `names` must not be empty.
std::string nearest_name(std::string_view typed, const std::vector<std::string>& names);

}  // namespace braid
