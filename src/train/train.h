#pragma once

#include "config/settings.h"

namespace braid {

enum class Outcome { finished, stopped_and_saved };

// Trains, or goes on with the same run where it stopped.
Outcome train(const Settings& settings);

}  // namespace braid
