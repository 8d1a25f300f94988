#pragma once

#include "base/json_fwd.h"
#include "config/options.h"

namespace braid::train {

// Returns a hash of each reward's source code: its Python file and the local modules that it imports, or the scripts
// that its command names. A built-in reward's entry is null.
Json hash_reward_code(const config::Options& options);

}  // namespace braid::train
