#pragma once

#include <functional>

#include "base/json.h"

namespace braid::train {

// Visits a JSONL log one line at a time, since a long run's log is large. Skips lines without a step, such as a partial
// line left by a killed run. A missing file counts as empty.
void for_each_logged(const Path& log, const std::function<void(int64_t step, const Json& line)>& visit);

// Returns a log line's numeric metrics, with nested ones named OUTER/INNER, and adds tokens_per_second.
std::vector<std::pair<std::string, double>> metrics_of(const Json& line);

}  // namespace braid::train
