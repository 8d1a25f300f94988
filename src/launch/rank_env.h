#pragma once

#include <optional>
#include <string>

#include "config/options.h"

namespace braid::launch {

// A worker's place in a job, as its launcher describes it.
struct RankEnv {
  std::string launcher;  // empty if only the variables are there, as under Kubernetes
  int rank = 0;
  int world_size = 1;
  int local_rank = 0;
  std::optional<int> local_size;
  std::optional<int> node_rank;
  std::string master_addr;
  int master_port = 0;
  bool launcher_serves_store = false;  // torchrun's agent does, and its store outlives restarts
  std::optional<int> store_listener;   // Braid's own launcher hands rank 0 the port that it has bound
  std::optional<int> heartbeat_pipe;   // and every rank this, for its heartbeats

  bool on_one_node() const { return local_size == world_size; }
};

constexpr int kDefaultMasterPort = 29500;

// Nothing if no launcher started this process. An InputError if the options contradict the launcher.
std::optional<RankEnv> read_rank_env(const config::Options& options);

// `ranks`, or `gpus`.
std::optional<int64_t> ranks_asked(const config::Options& options);

// Whether what there is to say of the settings has been said by Braid's launcher, or will be by the first rank.
bool repeats_another_process();

}  // namespace braid::launch
