#pragma once

namespace braid {

// From now on the first Ctrl-C or SIGTERM only sets a flag, and a second ends the process.
void catch_stop_signals();
bool stop_requested();

}  // namespace braid
