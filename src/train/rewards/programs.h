#pragma once

#include <memory>
#include <set>

#include "train/rewards/toolbox.h"

namespace braid::train {

// User-defined rewards. Each starts its subprocess immediately, while this process is still small enough to fork
// cheaply.

// `columns` is the union of all rows' fields. Throws an InputError if the function cannot be loaded.
std::unique_ptr<Reward> python_reward(const std::string& file, const std::string& function,
                                      std::set<std::string> columns, double timeout_seconds);
// In a run with tools, a function runs in their process, where it shares their variables and sees the environments.
std::unique_ptr<Reward> python_reward(Toolbox& toolbox, const std::string& given, std::set<std::string> columns,
                                      double timeout_seconds);
// The get_reward method of each episode's environment.
std::unique_ptr<Reward> environment_reward(Toolbox& toolbox, double timeout_seconds);
std::unique_ptr<Reward> command_reward(const std::string& command, double timeout_seconds);

// Returns the source of python/braid/_reward_host.py.
std::string_view reward_host_script();

}  // namespace braid::train
