#pragma once

#include "backend/comm/world.h"
#include "config/settings.h"
#include "plan/machine.h"

namespace braid {

enum class Outcome { finished, stopped_and_saved };

// Trains, or goes on with the same run where it stopped. Every rank of the world calls this, with checked settings.
// `described` takes the place of this machine's figures in the plan.
Outcome train(const Settings& settings, World& world, const std::optional<Machine>& described = std::nullopt);

}  // namespace braid
