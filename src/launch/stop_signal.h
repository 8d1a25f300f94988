#pragma once

#include <array>
#include <csignal>

#include "base/error.h"

namespace braid::launch {

constexpr std::array kStopSignals{SIGINT, SIGTERM, SIGUSR1, SIGHUP};

void unblock_signal(int number);

// From now on a stop signal ends the process with kStoppedAndSaved, since it has nothing to save yet.
void catch_stop_signals();

// From now on the first only sets a flag, and a second ends the process.
void defer_stop_signals();
bool stop_requested();

// From now on a stop signal ends the process as if it had never been caught.
void end_at_stop_signals();

// The launcher's way to ask, which counts as no second signal: a terminal sends Ctrl-C to the workers too.
void request_stop(pid_t worker);

}  // namespace braid::launch
