#pragma once

#include <functional>

#include "backend/comm/world.h"
#include "config/settings.h"
#include "launch/rank_env.h"

namespace braid::train {

struct NodePlan {
  int ranks = 1;
  bool on_cpu = true;
};

// How many ranks this node runs, and on what. Refuses more than there are GPUs, and sets the GPUs' variables.
NodePlan plan_node(const config::Options& options, const std::optional<launch::RankEnv>& rank_env);

using RankWork = std::function<void(const config::Settings&, comm::World&)>;

// Meets the other ranks, takes this one's cores and device, and works. If any rank fails, the process ends here.
void run_as_worker(config::Settings settings, const launch::RankEnv& rank_env, const RankWork& work);

// That plan's ranks, with nothing checked or set.
int ranks_on_node(const config::Options& options, const std::optional<launch::RankEnv>& rank_env);

}  // namespace braid::train
