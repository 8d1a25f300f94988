#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace braid::launch {

// Where a job's ranks run, and how they find and watch each other. Another launcher may decide the unset fields.
struct LaunchConfig {
  std::optional<int64_t> ranks{};  // on this node
  std::optional<int64_t> nnodes{};
  std::optional<int64_t> node_rank{};
  std::string master_addr{};
  std::optional<int64_t> master_port{};
  int64_t rendezvous_timeout = 900;  // in seconds
  int64_t heartbeat_timeout = 30;    // in seconds
  bool is_only_printed = false;      // the job's commands are printed, and nothing is started
};

}  // namespace braid::launch
