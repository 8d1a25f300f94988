#pragma once

namespace braid {

// From now on the first Ctrl-C, SIGTERM or SIGHUP only sets a flag, and a second ends the process. SIGUSR1
// sets it too.
void catch_stop_signals();
bool stop_requested();

}  // namespace braid
