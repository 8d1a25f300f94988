#pragma once

#include "comm/world.h"
#include "config/settings.h"

namespace braid {

enum class Outcome { finished, stopped_and_saved };

// Trains, or goes on with the same run where it stopped. Every rank of the world calls this, with checked settings.
Outcome train(const Settings& settings, World& world);

}  // namespace braid
