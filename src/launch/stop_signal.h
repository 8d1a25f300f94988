#pragma once

#include <array>
#include <csignal>

#include "base/error.h"

namespace braid::launch {

constexpr std::array kStopSignals{SIGINT, SIGTERM, SIGUSR1, SIGHUP};

void unblock_signal(int number);

// After this call, a stop signal exits with kStoppedAndSaved, since the process has nothing to save yet.
void catch_stop_signals();

// After this call, the first stop signal only sets the flag that stop_requested() reads, and a second one ends the
// process.
void defer_stop_signals();
bool stop_requested();

// After this call, a stop signal ends the process as if no handler had been installed.
void restore_default_stop_signals();

// Asks a worker to stop. The worker never counts this as a second signal, because a terminal sends Ctrl-C to the
// workers as well as to the launcher.
void request_stop(pid_t worker);

}  // namespace braid::launch
