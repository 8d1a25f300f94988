#pragma once

#include <chrono>
#include <csignal>
#include <optional>
#include <string_view>

#include "launch/rank_env.h"

// Each worker has a heartbeat thread that monitors its own process. Timeouts are counted in heartbeats, not wall-clock
// time, so a job that is suspended as a whole can resume.
namespace braid::launch {

constexpr std::chrono::milliseconds kHeartbeatInterval{250};

// After a failure that a restart could fix, a worker prints the reason and terminates with this signal. The launcher
// then restarts it.
constexpr int kRestartSignal = SIGALRM;
void exit_for_restart(std::string_view reason);

// Starts the heartbeat thread. It tells Braid's launcher that this process is not frozen, and kills this process when
// its launcher, of whatever kind, has exited.
void start_heartbeat(const std::optional<RankEnv>& rank_env);

// A scoped timeout: the process ends for a restart if this object lives longer than `allowed_seconds`. 0 disables it.
// With kEachPass, the timer restarts whenever the executor finishes a program. A nested deadline suspends the outer
// one, whose timer restarts afterwards.
class StepDeadline {
 public:
  enum Span { kWhole, kEachPass };

  explicit StepDeadline(double allowed_seconds, Span span = kWhole);
  StepDeadline(const StepDeadline&) = delete;
  ~StepDeadline();

 private:
  double outer_seconds_;
  Span outer_span_;
};

}  // namespace braid::launch
