#pragma once

#include <functional>

#include "backend/comm/world.h"
#include "base/error.h"
#include "config/settings.h"
#include "launch/rank_env.h"

// Turns this process into a launcher or a worker. That changes its environment, its CPU affinity and its signals.
namespace braid::cli {

struct NodePlan {
  int ranks = 1;
  bool on_cpu = true;
};

// Decides how many ranks this node runs, and on which kind of device. Rejects more ranks than there are GPUs, and sets
// the environment variables for the GPUs.
NodePlan plan_node(const config::Options& options, const std::optional<launch::RankEnv>& rank_env);

// Returns the first input that can be read only once, such as a pipe. Several workers, or a restarted one, could not
// read it.
std::optional<std::string> piped_input(const config::Settings& settings);

// Starts this command once for each of this node's ranks, and waits for them.
ExitStatus run_as_launcher(const config::Settings& settings, int ranks);

using RankWork = std::function<void(const config::Settings&, comm::World&)>;

// Joins the rendezvous, takes this rank's cores and device, and runs `work`. If any rank fails, the process exits here.
void run_as_worker(config::Settings settings, const launch::RankEnv& rank_env, const RankWork& work);

// Returns the number of ranks that plan_node would choose, without checking or setting anything.
int ranks_on_node(const config::Options& options, const std::optional<launch::RankEnv>& rank_env);

}  // namespace braid::cli
