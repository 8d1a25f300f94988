#pragma once

#include <memory>

#include "train/rewards/reward.h"

namespace braid::train {

// Throws an InputError if there is no built-in reward of that name, or its argument is invalid.
std::unique_ptr<Reward> built_in_reward(std::string_view name, const std::optional<std::string>& argument);

}  // namespace braid::train
