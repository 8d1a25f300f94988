#pragma once

#include <functional>

#include "base/json.h"

namespace braid::train {

// One at a time, since a long run's log is large. A line with no step, such as the half that a kill leaves, is passed
// over, and so is a missing file.
void for_each_logged(const Path& log, const std::function<void(int64_t step, const Json& line)>& visit);

// A line's numbers, with those of inner objects as OUTER/INNER, and the speed.
std::vector<std::pair<std::string, double>> figures_of(const Json& line);

}  // namespace braid::train
