#pragma once

#include "launch/seat.h"
#include "train/train.h"

namespace braid {

struct NodePlan {
  int ranks = 1;
  bool on_cpu = true;
};

// How many ranks this node runs, and on what. Refuses more than there are GPUs, and sets the GPUs' variables.
NodePlan plan_node(const Options& options, const std::optional<Seat>& seat);

// Meets the other ranks, takes this one's cores and device, and trains. If any rank fails, the process ends here.
Outcome train_as_worker(Settings settings, const Seat& seat);

}  // namespace braid
