// Acts at the point of a save that POINT names, as POINT_ACTION says.
// - kill, kill-job or hang: once, in the first process to get there for the POINT_VISIT-th time. That makes POINT_FILE.
// - slow or wait: each time while POINT_FILE exists, for a moment or until it has gone.

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <string_view>

#include <fcntl.h>
#include <unistd.h>

namespace {

const char* setting(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

}  // namespace

extern "C" void braid_reached_point(const char* name) {
  static std::atomic<long> visits = 0;
  if (std::string_view(name) != setting("POINT")) return;
  const std::string_view action = setting("POINT_ACTION");
  if (action == "slow" && access(setting("POINT_FILE"), F_OK) == 0) usleep(200'000);
  while (action == "wait" && access(setting("POINT_FILE"), F_OK) == 0) usleep(1000);
  if (action == "slow" || action == "wait") return;
  if (++visits < std::strtol(setting("POINT_VISIT"), nullptr, 10)) return;
  if (open(setting("POINT_FILE"), O_CREAT | O_EXCL | O_WRONLY, 0600) < 0) return;
  if (action != "hang") kill(action == "kill-job" ? 0 : getpid(), SIGKILL);
  while (true) pause();
}
