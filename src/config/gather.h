#pragma once

#include "config/import/importer.h"

namespace braid::config {

// Adds the other sources to settings that already hold Braid's own flags. From the highest precedence down, they are:
// other tools' flags, the config file, the Accelerate and DeepSpeed files, the recipe, and other tools' defaults.
// `config` may be empty.
void gather_settings(Settings& settings, std::vector<Entry> other_flags, const Path& config, CountRanks count_ranks);

}  // namespace braid::config
