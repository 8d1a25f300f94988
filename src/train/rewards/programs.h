#pragma once

#include <memory>
#include <set>

#include "train/rewards/reward.h"

namespace braid::train {

// User-defined rewards. Each starts its subprocess immediately, while this process is still small enough to fork
// cheaply.

// `columns` is the union of all rows' fields. Throws an InputError if the function cannot be loaded.
std::unique_ptr<Reward> python_reward(const std::string& file, const std::string& function,
                                      std::set<std::string> columns, double timeout_seconds);
std::unique_ptr<Reward> command_reward(const std::string& command, double timeout_seconds);

}  // namespace braid::train
