#include "launch/stop_signal.h"

#include <atomic>

#include <unistd.h>

#include "launch/repeated_signal.h"

namespace braid::launch {
namespace {

std::atomic<bool> deferred = false;
std::atomic<bool> requested = false;
RepeatedSignal repeats;

void on_signal(int number, siginfo_t* signal, void* /*context*/) {
  if (!deferred) _exit(kStoppedAndSaved);
  requested = true;
  if (number == SIGHUP || signal->si_code == SI_QUEUE || !repeats.is_second_request()) return;
  std::signal(number, SIG_DFL);
  std::raise(number);
}

}  // namespace

void unblock_signal(int number) {
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, number);
  pthread_sigmask(SIG_UNBLOCK, &only, nullptr);
}

void catch_stop_signals() {
  struct sigaction action{};
  action.sa_sigaction = on_signal;
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  for (const int number : kStopSignals) {
    struct sigaction before{};
    sigaction(number, &action, &before);
    // SIGHUP is a dropped SSH session, and nohup may have said to carry on.
    if (number == SIGHUP && before.sa_handler == SIG_IGN) std::signal(SIGHUP, SIG_IGN);
    // The launcher starts workers with it blocked, so that none arrives before this.
    unblock_signal(number);
  }
  // A closed pipe on standard error, as after `| head`, must not cost the run.
  std::signal(SIGPIPE, SIG_IGN);
}

void defer_stop_signals() {
  deferred = true;
}

bool stop_requested() {
  return requested;
}

void end_at_stop_signals() {
  for (const int number : kStopSignals) {
    // Ignoring it drops one that is pending, which was meant for the workers.
    if (std::signal(number, SIG_IGN) != SIG_IGN) std::signal(number, SIG_DFL);
    unblock_signal(number);
  }
}

void request_stop(pid_t worker) {
  sigqueue(worker, SIGUSR1, {});
}

}  // namespace braid::launch
