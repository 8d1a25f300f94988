#include "launch/caller.h"

#include <csignal>
#include <thread>

#include <unistd.h>

#include "base/environment.h"
#include "base/json.h"
#include "base/log.h"

namespace braid::launch {

void stop_with_caller() {
  const std::string caller = variable("BRAID_CALLER");
  if (caller.empty()) return;
  // Workers and rewards have this process as their parent, and end with it.
  unsetenv("BRAID_CALLER");
  // The thread inherits this mask, so that it takes no signal that the launcher is waiting for.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  std::thread([caller, folder = variable("BRAID_CALLER_FILES")] {
    // PR_SET_PDEATHSIG would also fire when only the Python thread that opened a session ends.
    while (std::to_string(getppid()) == caller) std::this_thread::sleep_for(std::chrono::milliseconds(200));
    std::error_code already_gone;
    if (Path(folder).filename().native().starts_with("braid-")) std::filesystem::remove_all(folder, already_gone);
    kill(getpid(), SIGTERM);
  }).detach();
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

bool tell_caller(const Json& record) {
  if (variable("BRAID_RECORDS").empty()) return false;
  log::note("\x1e{}", to_line(record));
  return true;
}

}  // namespace braid::launch
