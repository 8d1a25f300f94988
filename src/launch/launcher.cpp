#include "launch/launcher.h"

#include <future>
#include <ranges>

#include <unistd.h>

#include "base/error.h"
#include "base/files.h"
#include "base/log.h"
#include "checkpoint/storage/leftovers.h"
#include "checkpoint/storage/shared_memory.h"
#include "launch/rendezvous.h"
#include "launch/stop_signal.h"
#include "launch/workers.h"

namespace braid::launch {
namespace {

void set_variable(const char* name, const auto& value) {
  setenv(name, fmt::format("{}", value).c_str(), 1);
}

std::vector<std::string> own_arguments() {
  std::string line = read_file("/proc/self/cmdline");
  line.pop_back();
  std::vector<std::string> words;
  for (const auto word : std::views::split(line, '\0') | std::views::drop(1))
    words.emplace_back(word.begin(), word.end());
  return words;
}

void start_node_workers(Workers& workers, const LaunchConfig& config, int ranks) {
  const int nodes = config.nnodes.value_or(1);
  const int node = config.node_rank.value_or(0);
  RankEnv rank_env{.world_size = nodes * ranks,
                   .local_size = ranks,
                   .master_addr = nodes > 1 ? config.master_addr : "127.0.0.1",
                   .master_port = static_cast<int>(config.master_port.value_or(nodes > 1 ? kDefaultMasterPort : 0))};
  // The launcher binds the port and passes the socket to rank 0, so no other job can take the port in between.
  std::optional<Socket> listener;
  if (node == 0 && rank_env.world_size > 1) {
    listener.emplace(listen_as_master(rank_env, rank_env.master_port));
    rank_env.master_port = listener->own_port();
  }
  if (node > 0) log::note("Starting this node's ranks, from {} on. Node 0 shows the progress.", node * ranks);

  unsetenv("TORCHELASTIC_USE_AGENT_STORE");
  set_variable("BRAID_LAUNCHER", getpid());
  set_variable("MASTER_ADDR", rank_env.master_addr);
  set_variable("MASTER_PORT", rank_env.master_port);
  set_variable("WORLD_SIZE", rank_env.world_size);
  set_variable("LOCAL_WORLD_SIZE", ranks);
  set_variable("GROUP_RANK", node);
  for (int local_rank = 0; local_rank < ranks; ++local_rank) {
    const std::optional<int> socket = listener ? std::optional(listener->descriptor()) : std::nullopt;
    set_variable("RANK", node * ranks + local_rank);
    set_variable("LOCAL_RANK", local_rank);
    set_variable("BRAID_STORE_FD", socket ? std::to_string(*socket) : "");
    workers.start(node * ranks + local_rank, own_arguments(), socket);
    listener.reset();
  }
}

// Writes the last in-memory snapshot to disk. `then_discard` must be false after a restart: the new workers may be
// reading the snapshots, and they remove them afterwards.
void persist_snapshot(const Path& output_dir, bool then_discard) {
  try {
    if (const auto step = checkpoint::rescue_snapshots(output_dir))
      log::note("Wrote the snapshot of step {} to disk.", *step);
    if (then_discard) checkpoint::discard_snapshots(output_dir);
  } catch (const std::exception& error) {
    log::warn("the last snapshot stays in {}, where the same command finds it: {}",
              checkpoint::snapshot_folder(output_dir), error.what());
  }
}

}  // namespace

void check_launch_config(const LaunchConfig& config) {
  const int64_t nodes = config.nnodes.value_or(1);
  if (config.node_rank >= nodes)
    throw InputError("node_rank is {}, and must be below nnodes, {}", *config.node_rank, nodes);
  if (nodes == 1) {
    if (!config.master_addr.empty() && !is_loopback(config.master_addr))
      log::warn("master_addr is not used, since nnodes is 1");
    return;
  }
  if (config.master_addr.empty()) throw InputError("nnodes {} needs master_addr, the name or address of node 0", nodes);
  if (!config.node_rank && !config.is_only_printed)
    throw InputError("nnodes {} needs node_rank, from 0 to {}", nodes, nodes - 1);
  if (config.master_port == 0)
    throw InputError("master_port 0 would be a port that the other nodes cannot know; choose one");
}

int launch_workers(const LaunchConfig& config, int ranks, const std::optional<Recovery>& recovery) {
  Workers workers(config);
  for (int64_t restarts = 0;; ++restarts) {
    start_node_workers(workers, config, ranks);
    if (!recovery) return workers.wait().status;
    std::future<void> persisting;
    if (restarts > 0) persisting = std::async(std::launch::async, persist_snapshot, recovery->output_dir, false);
    const WorkersOutcome outcome = workers.wait();
    // Exits without waiting for the snapshot to reach the disk.
    if (outcome.stopped_immediately) _exit(outcome.status);
    if (persisting.valid()) persisting.get();

    const int64_t restart_limit = config.nnodes.value_or(1) == 1 ? recovery->max_restarts : 0;
    const bool may_restart = outcome.lost_worker && outcome.status == kFailed && !outcome.stop_requested;
    if (may_restart && restarts < restart_limit) {
      log::note("Starting the workers again (restart {} of {}).", restarts + 1, restart_limit);
      continue;
    }
    if (may_restart && restarts > 0) log::note("braid: giving up after {} restarts (max_restarts)", restarts);
    // A command that was rejected as bad input must not touch the snapshots of the run that is already in output_dir.
    if (outcome.status != kDone && (outcome.status != kBadInput || restarts > 0)) {
      restore_default_stop_signals();
      persist_snapshot(recovery->output_dir, true);
    }
    return outcome.status;
  }
}

}  // namespace braid::launch
