#pragma once

#include <string>
#include <vector>

#include "base/json_fwd.h"

namespace braid::train {

// Returns a hash of each reward's source code: its Python file and the local modules that it imports, or the scripts
// that its command names. A built-in reward's entry is null.
Json hash_reward_code(const std::vector<std::string>& rewards);

}  // namespace braid::train
