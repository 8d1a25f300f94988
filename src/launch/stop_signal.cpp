#include "launch/stop_signal.h"

#include <atomic>

#include <unistd.h>

#include "launch/repeated_signal.h"

namespace braid::launch {
namespace {

std::atomic<bool> deferred = false;
std::atomic<bool> requested = false;
RepeatedSignal repeated_signal;

void on_signal(int number, siginfo_t* signal, void* /*context*/) {
  if (!deferred) _exit(kStoppedAndSaved);
  requested = true;
  if (number == SIGHUP || signal->si_code == SI_QUEUE || !repeated_signal.is_second_request()) return;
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
    // SIGHUP means a dropped SSH session. It stays ignored if nohup has ignored it.
    if (number == SIGHUP && before.sa_handler == SIG_IGN) std::signal(SIGHUP, SIG_IGN);
    // The launcher starts workers with the signal blocked, so it cannot arrive before the handler is installed.
    unblock_signal(number);
  }
  // A closed pipe on standard error, as after `| head`, must not end the run.
  std::signal(SIGPIPE, SIG_IGN);
}

void defer_stop_signals() {
  deferred = true;
}

bool stop_requested() {
  return requested;
}

void restore_default_stop_signals() {
  for (const int number : kStopSignals) {
    // Ignoring the signal first discards a pending one, which was meant for the workers.
    const bool was_ignored = std::signal(number, SIG_IGN) == SIG_IGN;
    if (!was_ignored) std::signal(number, SIG_DFL);
    unblock_signal(number);
  }
}

void request_stop(pid_t worker) {
  sigqueue(worker, SIGUSR1, {});
}

}  // namespace braid::launch
