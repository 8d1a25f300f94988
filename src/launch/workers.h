#pragma once

#include <array>
#include <csignal>
#include <map>
#include <optional>
#include <span>

#include "config/options.h"
#include "launch/repeated_signal.h"

namespace braid::launch {

// How one start of the workers ended.
struct Ending {
  int status = 0;
  bool lost_a_worker = false;  // it crashed, was killed or hung, as opposed to reporting an error
  bool stop_requested = false;
  bool stopped_at_once = false;
};

// This node's worker processes. None outlives this one.
class Workers {
 public:
  // Signals are taken in wait(), and not by handlers, so they are blocked from before the first worker exists.
  explicit Workers(const config::Options& options);

  // This program again, in the present environment.
  void start(int rank, std::span<const std::string> arguments, std::optional<int> inherited_socket);
  // Until all have ended, passing on requests to stop. Then they may be started again.
  Ending wait();

 private:
  struct Worker {
    int rank;
    int64_t beats_left;  // before it counts as frozen
  };

  void take_stop_signal(int number);
  void beat();
  void reap();
  void note_end(int rank, int how);
  void kill_all();

  int64_t beats_to_start_;
  int64_t beats_of_silence_;
  sigset_t awaited_{};
  std::array<int, 2> heartbeat_pipe_{};
  RepeatedSignal repeats_;
  std::map<pid_t, Worker> running_;
  Ending ending_;
  std::optional<int64_t> beats_of_grace_;
  std::vector<int> killed_;  // ranks
};

}  // namespace braid::launch
