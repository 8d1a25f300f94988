#pragma once

#include <chrono>
#include <csignal>
#include <optional>
#include <string_view>

#include "launch/rank_env.h"

// A worker's thread that watches over its own process. It counts time in beats, so a job that is suspended as a whole
// can go on.
namespace braid::launch {

constexpr std::chrono::milliseconds kBeat{250};

// A worker that cannot go on, where a new one could, says why and ends by this signal. Launchers then start it again.
constexpr int kRestartSignal = SIGALRM;
void end_for_restart(std::string_view reason);

// The thread tells Braid's launcher that this process is not frozen, and kills it once any launcher has gone.
void start_heartbeat(const std::optional<RankEnv>& rank_env);

// The process ends if this lives for longer than it is allowed, unless that is 0. An inner one suspends an outer one,
// whose time then starts again.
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
