#pragma once

#include <optional>
#include <string>

#include "launch/config.h"

namespace braid::launch {

// A worker's rank and rendezvous address, as its launcher's environment variables give them.
struct RankEnv {
  std::string launcher;  // empty if no known launcher set the variables, as under Kubernetes
  int rank = 0;
  int world_size = 1;
  int local_rank = 0;
  std::optional<int> local_size;
  std::optional<int> node_rank;
  std::string master_addr;
  int master_port = 0;
  bool launcher_serves_store = false;  // true for torchrun's agent, whose store outlives restarts
  std::optional<int> store_listener;   // the listening socket that Braid's launcher passes to rank 0
  std::optional<int> heartbeat_pipe;   // the pipe that carries each rank's heartbeats to Braid's launcher

  bool on_one_node() const { return local_size == world_size; }
};

constexpr int kDefaultMasterPort = 29500;

// Returns nullopt if no launcher started this process. Throws InputError if `config` contradicts the launcher.
std::optional<RankEnv> read_rank_env(const LaunchConfig& config);

// Returns true if another process prints the notes about the settings: Braid's launcher, or else rank 0.
bool another_process_logs_settings();

}  // namespace braid::launch
