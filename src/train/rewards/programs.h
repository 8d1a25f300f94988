#pragma once

#include <memory>
#include <set>

#include "train/rewards/reward.h"

namespace braid::train {

// The user's own rewards. Each starts its program at once, while this process is still small.

// `columns` are those of all rows. An InputError if the function cannot be loaded.
std::unique_ptr<Reward> python_reward(const std::string& file, const std::string& function,
                                      std::set<std::string> columns, double timeout_seconds);
std::unique_ptr<Reward> command_reward(const std::string& command, double timeout_seconds);

}  // namespace braid::train
