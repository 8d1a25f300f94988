#include "train/stop_signal.h"

#include <atomic>
#include <csignal>

#include "launch/repeated_signal.h"

namespace braid {
namespace {

std::atomic<bool> requested = false;
RepeatedSignal repeats;

void on_signal(int number) {
  requested = true;
  if (number == SIGHUP || !repeats.is_second_request()) return;
  std::signal(number, SIG_DFL);
  std::raise(number);
}

}  // namespace

void catch_stop_signals() {
  std::signal(SIGINT, on_signal);
  std::signal(SIGTERM, on_signal);
  // The launcher's way to ask, which counts as no second signal.
  std::signal(SIGUSR1, [](int) { requested = true; });
  // A dropped SSH session, unless nohup has said to carry on.
  if (std::signal(SIGHUP, on_signal) == SIG_IGN) std::signal(SIGHUP, SIG_IGN);
  // A closed pipe on standard error, as after `| head`, must not cost the run.
  std::signal(SIGPIPE, SIG_IGN);
}

bool stop_requested() {
  return requested;
}

}  // namespace braid
