#pragma once

#include <map>

#include "config/settings.h"

namespace braid::cli {

// One run of a sweep.
struct GridPoint {
  // The name of the run's folder. It depends on the values alone, so a sweep keeps its runs when it is given more.
  std::string name;
  std::map<std::string, std::string> values;  // by option, as they were typed
};

// Returns every combination of the values in `over`. Throws an InputError for a list or an option that cannot be swept.
std::vector<GridPoint> sweep_grid(const config::Settings& settings);

}  // namespace braid::cli
