#pragma once

#include "base/json_fwd.h"
#include "config/options.h"

namespace braid::train {

// A hash of each reward's source code: its Python file with the modules beside it that it imports, or the scripts that
// its command names. A built-in reward has null.
Json hash_reward_code(const config::Options& options);

}  // namespace braid::train
