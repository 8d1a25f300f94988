#pragma once

#include <memory>

#include "train/rewards/reward.h"

namespace braid::train {

// An InputError if there is none by that name, or its argument is wrong.
std::unique_ptr<Reward> built_in_reward(std::string_view name, const std::optional<std::string>& argument);

}  // namespace braid::train
