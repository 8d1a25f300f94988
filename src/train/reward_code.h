#pragma once

#include "config/options.h"
#include "base/json_fwd.h"

namespace braid {

// A hash of each reward's source code: its Python file with the modules beside it that it imports, or the scripts that
// its command names. A built-in reward has null.
Json hash_reward_code(const Options& options);

}  // namespace braid
