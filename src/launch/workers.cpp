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

constexpr int64_t kBeatsPerSecond = std::chrono::seconds(1) / kHeartbeatInterval;

// After one worker fails, the others get this long to report the cause and exit by themselves.
constexpr int64_t kGraceAfterError = 5 * kBeatsPerSecond;
constexpr int64_t kGraceAfterLoss = kBeatsPerSecond;

bool is_stop_signal(int number) {
  return std::ranges::count(kStopSignals, number) > 0;
}

}  // namespace

// The launcher's heartbeat timeout is one second longer than the ranks', because they can report what the frozen rank
// was doing.
Workers::Workers(const LaunchConfig& config)
    : startup_timeout_beats_(config.rendezvous_timeout * kBeatsPerSecond),
      heartbeat_timeout_beats_((config.heartbeat_timeout + 1) * kBeatsPerSecond) {
  sigemptyset(&awaited_signals_);
  sigaddset(&awaited_signals_, SIGCHLD);
  for (const int number : kStopSignals) {
    struct sigaction action{};
    sigaction(number, nullptr, &action);
    if (action.sa_handler != SIG_IGN) sigaddset(&awaited_signals_, number);
  }
  std::signal(SIGCHLD, SIG_DFL);
  pthread_sigmask(SIG_BLOCK, &awaited_signals_, nullptr);
  if (pipe2(heartbeat_pipe_.data(), O_CLOEXEC | O_NONBLOCK) != 0)
    throw RunError("cannot make a pipe: {}", std::strerror(errno));
  setenv("BRAID_PULSE_FD", std::to_string(heartbeat_pipe_[1]).c_str(), 1);
}

void Workers::start(int rank, std::span<const std::string> arguments, std::optional<int> inherited_socket) {
  const Path name = std::filesystem::read_symlink("/proc/self/exe");
  std::vector<char*> argv{const_cast<char*>(name.c_str())};
  for (const std::string& argument : arguments) argv.push_back(const_cast<char*>(argument.c_str()));
  argv.push_back(nullptr);
  // By the time of a restart, another build may have replaced the executable file.
  const char* program = std::filesystem::exists(name) ? name.c_str() : "/proc/self/exe";
  const pid_t launcher = getpid();
  const pid_t worker = fork();
  if (worker < 0) throw RunError("cannot start a worker: {}", std::strerror(errno));
  if (worker > 0) {
    running_[worker] = {.rank = rank, .beats_left = startup_timeout_beats_};
    return;
  }
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  unblock_signal(SIGCHLD);
  fcntl(heartbeat_pipe_[1], F_SETFD, 0);
  if (inherited_socket) fcntl(*inherited_socket, F_SETFD, 0);
  if (getppid() == launcher) execv(program, argv.data());
  _exit(127);
}

WorkersOutcome Workers::wait() {
  constexpr timespec kSignalTimeout{.tv_nsec = std::chrono::nanoseconds(kHeartbeatInterval).count()};
  while (!running_.empty()) {
    const int number = sigtimedwait(&awaited_signals_, nullptr, &kSignalTimeout);
    if (number < 0) check_heartbeats();
    if (is_stop_signal(number)) handle_stop_signal(number);
    reap();
  }
  grace_beats_left_.reset();
  killed_ranks_.clear();
  return std::exchange(outcome_, {});
}

void Workers::handle_stop_signal(int number) {
  outcome_.stop_requested = true;
  if (number == SIGHUP || !repeated_signal_.is_second_request()) {
    for (const auto& [pid, worker] : running_) request_stop(pid);
    return;
  }
  outcome_.stopped_immediately = true;
  outcome_.status = 128 + number;
  kill_all();
}

void Workers::check_heartbeats() {
  for (int rank = 0; read(heartbeat_pipe_[0], &rank, sizeof rank) > 0;) {
    for (auto& [pid, worker] : running_) {
      if (worker.rank == rank) worker.beats_left = heartbeat_timeout_beats_;
    }
  }
  for (auto& [pid, worker] : running_) {
    const bool timed_out = worker.beats_left == 0;
    --worker.beats_left;
    if (!timed_out) continue;
    log::note("braid: rank {} is frozen (heartbeat_timeout), so it is killed", worker.rank);
    outcome_.lost_worker = true;
    killed_ranks_.push_back(worker.rank);
    kill(pid, SIGKILL);
  }
  if (!grace_beats_left_) return;
  if (*grace_beats_left_ == 0) kill_all();
  --*grace_beats_left_;
}

void Workers::reap() {
  int wait_status = 0;
  while (true) {
    const pid_t pid = waitpid(-1, &wait_status, WNOHANG);
    if (pid <= 0) return;
    const auto worker = running_.extract(pid);
    if (worker && wait_status != 0) record_exit(worker.mapped().rank, wait_status);
  }
}

void Workers::record_exit(int rank, int wait_status) {
  const int signal = WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) : 0;
  // A worker dies of a stop signal only when the user sends a second one.
  const bool by_user = is_stop_signal(signal);
  const int signal_status = by_user ? 128 + signal : kFailed;
  const int status = signal == 0 ? WEXITSTATUS(wait_status) : signal_status;
  // A stop overrides kFailed, because the ranks that lose this one report a failure and may have exited first.
  if (outcome_.status == kDone || (outcome_.status == kFailed && (by_user || status == kStoppedAndSaved)))
    outcome_.status = status;
  outcome_.stopped_immediately = outcome_.stopped_immediately || by_user;
  if (signal != 0 && !by_user && std::ranges::count(killed_ranks_, rank) == 0) {
    outcome_.lost_worker = true;
    if (signal != kRestartSignal) {
      log::note("braid: rank {} was ended by signal {} ({}){}", rank, signal, strsignal(signal),
                signal == SIGKILL ? ", which is what the system sends when memory runs out" : "");
    }
  }
  grace_beats_left_ =
      std::min(grace_beats_left_.value_or(kGraceAfterError), signal != 0 ? kGraceAfterLoss : kGraceAfterError);
}

void Workers::kill_all() {
  for (const auto& [pid, worker] : running_) {
    killed_ranks_.push_back(worker.rank);
    kill(pid, SIGKILL);
  }
}

}  // namespace braid::launch
