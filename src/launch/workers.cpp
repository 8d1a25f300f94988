#include "launch/workers.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/error.h"
#include "base/files.h"
#include "base/log.h"
#include "launch/heartbeat.h"
#include "launch/stop_signal.h"

namespace braid::launch {
namespace {

constexpr int64_t kBeatsInASecond = std::chrono::seconds(1) / kBeat;

// How long the others get to end by themselves once one has failed, and to say why.
constexpr int64_t kGraceAfterError = 5 * kBeatsInASecond;
constexpr int64_t kGraceAfterLoss = kBeatsInASecond;

bool is_stop_signal(int number) {
  return std::ranges::count(kStopSignals, number) > 0;
}

}  // namespace

// A second later than ranks give up on each other, since they can say what the frozen one was doing.
Workers::Workers(const config::Options& options)
    : beats_to_start_(options.rendezvous_timeout * kBeatsInASecond),
      beats_of_silence_((options.heartbeat_timeout + 1) * kBeatsInASecond) {
  sigemptyset(&awaited_);
  sigaddset(&awaited_, SIGCHLD);
  for (const int number : kStopSignals) {
    struct sigaction action{};
    sigaction(number, nullptr, &action);
    if (action.sa_handler != SIG_IGN) sigaddset(&awaited_, number);
  }
  std::signal(SIGCHLD, SIG_DFL);
  pthread_sigmask(SIG_BLOCK, &awaited_, nullptr);
  if (pipe2(heartbeat_pipe_.data(), O_CLOEXEC | O_NONBLOCK) != 0)
    throw RunError("cannot make a pipe: {}", std::strerror(errno));
  setenv("BRAID_PULSE_FD", std::to_string(heartbeat_pipe_[1]).c_str(), 1);
}

void Workers::start(int rank, std::span<const std::string> arguments, std::optional<int> inherited_socket) {
  const Path name = std::filesystem::read_symlink("/proc/self/exe");
  std::vector<char*> words{const_cast<char*>(name.c_str())};
  for (const std::string& argument : arguments) words.push_back(const_cast<char*>(argument.c_str()));
  words.push_back(nullptr);
  // By the time of a restart, another build may have taken this one's place.
  const char* program = std::filesystem::exists(name) ? name.c_str() : "/proc/self/exe";
  const pid_t launcher = getpid();
  const pid_t worker = fork();
  if (worker < 0) throw RunError("cannot start a worker: {}", std::strerror(errno));
  if (worker > 0) {
    running_[worker] = {rank, beats_to_start_};
    return;
  }
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  unblock_signal(SIGCHLD);
  fcntl(heartbeat_pipe_[1], F_SETFD, 0);
  if (inherited_socket) fcntl(*inherited_socket, F_SETFD, 0);
  if (getppid() == launcher) execv(program, words.data());
  _exit(127);
}

Ending Workers::wait() {
  constexpr timespec kPause{.tv_nsec = std::chrono::nanoseconds(kBeat).count()};
  while (!running_.empty()) {
    const int number = sigtimedwait(&awaited_, nullptr, &kPause);
    if (number < 0) beat();
    if (is_stop_signal(number)) take_stop_signal(number);
    reap();
  }
  beats_of_grace_.reset();
  killed_.clear();
  return std::exchange(ending_, {});
}

void Workers::take_stop_signal(int number) {
  ending_.stop_requested = true;
  if (number == SIGHUP || !repeats_.is_second_request()) {
    for (const auto& [pid, worker] : running_) request_stop(pid);
    return;
  }
  ending_.stopped_at_once = true;
  ending_.status = 128 + number;
  kill_all();
}

void Workers::beat() {
  for (int rank = 0; read(heartbeat_pipe_[0], &rank, sizeof rank) > 0;) {
    for (auto& [pid, worker] : running_) {
      if (worker.rank == rank) worker.beats_left = beats_of_silence_;
    }
  }
  for (auto& [pid, worker] : running_) {
    if (worker.beats_left-- != 0) continue;
    log::note("braid: rank {} is frozen (heartbeat_timeout), so it is killed", worker.rank);
    ending_.lost_a_worker = true;
    killed_.push_back(worker.rank);
    kill(pid, SIGKILL);
  }
  if (beats_of_grace_ && (*beats_of_grace_)-- == 0) kill_all();
}

void Workers::reap() {
  int how = 0;
  for (pid_t pid = 0; (pid = waitpid(-1, &how, WNOHANG)) > 0;) {
    if (const auto worker = running_.extract(pid); worker && how != 0) note_end(worker.mapped().rank, how);
  }
}

void Workers::note_end(int rank, int how) {
  const int signal = WIFSIGNALED(how) ? WTERMSIG(how) : 0;
  // Only a second signal ends a worker so.
  const bool by_user = is_stop_signal(signal);
  const int status = signal == 0 ? WEXITSTATUS(how) : by_user ? 128 + signal : kFailed;
  // The ranks that then miss this one report a failure, and may have ended first.
  if (ending_.status == kDone || (ending_.status == kFailed && (by_user || status == kStoppedAndSaved)))
    ending_.status = status;
  ending_.stopped_at_once = ending_.stopped_at_once || by_user;
  if (signal != 0 && !by_user && std::ranges::count(killed_, rank) == 0) {
    ending_.lost_a_worker = true;
    if (signal != kRestartSignal) {
      log::note("braid: rank {} was ended by signal {} ({}){}", rank, signal, strsignal(signal),
                signal == SIGKILL ? ", which is what the system sends when memory runs out" : "");
    }
  }
  beats_of_grace_ =
      std::min(beats_of_grace_.value_or(kGraceAfterError), signal != 0 ? kGraceAfterLoss : kGraceAfterError);
}

void Workers::kill_all() {
  for (const auto& [pid, worker] : running_) {
    killed_.push_back(worker.rank);
    kill(pid, SIGKILL);
  }
}

}  // namespace braid::launch
