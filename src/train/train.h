#pragma once

#include "backend/comm/world.h"
#include "config/settings.h"
#include "plan/machine.h"

namespace braid::train {

enum class Outcome { finished, stopped_and_saved };

// Trains, or resumes the same run where it stopped. Every rank calls this, with validated settings. `described`
// replaces this machine's specifications in the plan.
Outcome train(const config::Settings& settings, comm::World& world,
              const std::optional<plan::Machine>& described = std::nullopt);

}  // namespace braid::train
