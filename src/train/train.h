#pragma once

#include "backend/comm/world.h"
#include "config/settings.h"
#include "plan/machine.h"

namespace braid::train {

enum class Outcome { finished, stopped_and_saved };

// Trains, or goes on with the same run where it stopped. Every rank of the world calls this, with checked settings.
// `described` takes the place of this machine's figures in the plan.
Outcome train(const config::Settings& settings, comm::World& world,
              const std::optional<plan::Machine>& described = std::nullopt);

}  // namespace braid::train
