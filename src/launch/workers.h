#pragma once

#include <array>
#include <csignal>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "launch/config.h"
#include "launch/repeated_signal.h"

namespace braid::launch {

// How the workers ended, for one start or restart.
struct WorkersOutcome {
  int status = 0;
  bool lost_worker = false;  // a worker crashed, was killed or hung, as opposed to reporting an error
  bool stop_requested = false;
  bool stopped_immediately = false;
};

// This node's worker processes. None outlives the launcher process.
class Workers {
 public:
  // Blocks the awaited signals before the first worker exists, because wait() receives them without a handler.
  explicit Workers(const LaunchConfig& config);

  // Runs this program as a worker, in the current environment.
  void start(int rank, std::span<const std::string> arguments, std::optional<int> inherited_socket);
  // Waits until all workers have exited, and forwards stop requests to them. They may then be started again.
  WorkersOutcome wait();

 private:
  struct Worker {
    int rank;
    int64_t beats_left;  // heartbeat intervals until the worker counts as frozen
  };

  void handle_stop_signal(int number);
  void check_heartbeats();
  void reap();
  void record_exit(int rank, int wait_status);
  void kill_all();

  int64_t startup_timeout_beats_;
  int64_t heartbeat_timeout_beats_;
  sigset_t awaited_signals_{};
  std::array<int, 2> heartbeat_pipe_{};
  RepeatedSignal repeated_signal_;
  std::map<pid_t, Worker> running_;
  WorkersOutcome outcome_;
  // After a failure, the heartbeat intervals until the remaining workers are killed.
  std::optional<int64_t> grace_beats_left_;
  std::vector<int> killed_ranks_;
};

}  // namespace braid::launch
