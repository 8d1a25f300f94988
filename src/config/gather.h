#pragma once

#include "config/import/importer.h"

namespace braid::config {

// To settings that hold Braid's own flags, adds from the strongest on: other tools' flags, the config, the files of
// Accelerate and DeepSpeed, the recipe, and those tools' defaults. `config` may be empty.
void gather_settings(Settings& settings, std::vector<Entry> other_flags, const Path& config, CountRanks count_ranks);

}  // namespace braid::config
