#include "launch/heartbeat.h"

#include <atomic>
#include <thread>

#include <fcntl.h>
#include <unistd.h>

#include "base/log.h"
#include "base/passes_done.h"
#include "launch/stop_signal.h"

namespace braid::launch {
namespace {

constexpr double kHeartbeatSeconds = std::chrono::duration<double>(kHeartbeatInterval).count();

std::atomic<int64_t> heartbeat_count = 0;
std::atomic<int64_t> step_start_heartbeat = 0;
std::atomic<double> step_timeout_seconds = 0;
std::atomic<StepDeadline::Span> step_span = StepDeadline::kWhole;

void set_deadline(double allowed_seconds, StepDeadline::Span span) {
  step_start_heartbeat = heartbeat_count.load();
  step_span = span;
  step_timeout_seconds = allowed_seconds;
}

void end_if_hung(int rank) {
  static int64_t passes_seen = 0;
  const int64_t passes = passes_done;
  const bool made_progress = passes != passes_seen;
  passes_seen = passes;
  if (made_progress && step_span == StepDeadline::kEachPass) step_start_heartbeat = heartbeat_count.load();
  const double allowed = step_timeout_seconds;
  if (allowed == 0 || (heartbeat_count - step_start_heartbeat - 1) * kHeartbeatSeconds < allowed) return;
  exit_for_restart(fmt::format("rank {} hung while {}: it did not end within {} (step_timeout)", rank, log::stage(),
                               log::duration(allowed)));
}

}  // namespace

void exit_for_restart(std::string_view reason) {
  log::silence_this_thread(false);
  log::status("");
  log::note("braid: {}", reason);
  unblock_signal(kRestartSignal);
  std::signal(kRestartSignal, SIG_DFL);
  std::raise(kRestartSignal);
}

void start_heartbeat(const std::optional<RankEnv>& rank_env) {
  if (rank_env && rank_env->heartbeat_pipe) fcntl(*rank_env->heartbeat_pipe, F_SETFD, FD_CLOEXEC);
  std::thread([rank_env = rank_env.value_or(RankEnv()), parent = getppid()] {
    // Polls the parent's pid, because PR_SET_PDEATHSIG also fires when only the launcher thread that started this
    // process exits.
    while (rank_env.launcher.empty() || getppid() == parent) {
      if (rank_env.heartbeat_pipe) std::ignore = write(*rank_env.heartbeat_pipe, &rank_env.rank, sizeof rank_env.rank);
      ++heartbeat_count;
      end_if_hung(rank_env.rank);
      std::this_thread::sleep_for(kHeartbeatInterval);
    }
    std::raise(SIGKILL);
  }).detach();
}

StepDeadline::StepDeadline(double allowed_seconds, Span span)
    : outer_seconds_(step_timeout_seconds), outer_span_(step_span) {
  set_deadline(allowed_seconds, span);
}

StepDeadline::~StepDeadline() {
  set_deadline(outer_seconds_, outer_span_);
}

}  // namespace braid::launch
