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

constexpr double kBeatSeconds = std::chrono::duration<double>(kBeat).count();

std::atomic<int64_t> beats = 0;
std::atomic<int64_t> step_began = 0;
std::atomic<double> step_allowance = 0;
std::atomic<StepDeadline::Span> step_span = StepDeadline::kWhole;

void set_deadline(double allowed_seconds, StepDeadline::Span span) {
  step_began = beats.load();
  step_span = span;
  step_allowance = allowed_seconds;
}

void end_if_hung(int rank) {
  static int64_t passes_seen = 0;
  const int64_t passes = passes_done;
  if (std::exchange(passes_seen, passes) != passes && step_span == StepDeadline::kEachPass) step_began = beats.load();
  const double allowed = step_allowance;
  if (allowed == 0 || (beats - step_began - 1) * kBeatSeconds < allowed) return;
  end_for_restart(fmt::format("rank {} hung while {}: it did not end within {} (step_timeout)", rank, log::stage(),
                              log::duration(allowed)));
}

}  // namespace

void end_for_restart(std::string_view reason) {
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
    // Not PR_SET_PDEATHSIG, which also fires when only the launcher's thread that started this has ended.
    for (; rank_env.launcher.empty() || getppid() == parent; std::this_thread::sleep_for(kBeat)) {
      if (rank_env.heartbeat_pipe) std::ignore = write(*rank_env.heartbeat_pipe, &rank_env.rank, sizeof rank_env.rank);
      ++beats;
      end_if_hung(rank_env.rank);
    }
    std::raise(SIGKILL);
  }).detach();
}

StepDeadline::StepDeadline(double allowed_seconds, Span span) : outer_seconds_(step_allowance), outer_span_(step_span) {
  set_deadline(allowed_seconds, span);
}

StepDeadline::~StepDeadline() {
  set_deadline(outer_seconds_, outer_span_);
}

}  // namespace braid::launch
