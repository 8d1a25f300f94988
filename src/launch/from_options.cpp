#include "launch/from_options.h"

#include "base/error.h"
#include "config/options.h"

namespace braid::launch {

std::optional<int64_t> requested_ranks(const config::Options& options) {
  if (options.ranks && options.gpus && *options.ranks != *options.gpus) {
    throw InputError("ranks is {} and gpus is {}; set one", *options.ranks, *options.gpus);
  }
  return options.ranks ? options.ranks : options.gpus;
}

LaunchConfig launch_config(const config::Options& options) {
  return {.ranks = requested_ranks(options),
          .nnodes = options.nnodes,
          .node_rank = options.node_rank,
          .master_addr = options.master_addr,
          .master_port = options.master_port,
          .rendezvous_timeout = options.rendezvous_timeout,
          .heartbeat_timeout = options.heartbeat_timeout,
          .is_only_printed = options.print_launch.on};
}

GpuJob gpu_job(const config::Options& options, int ranks_on_node, bool one_node) {
  return {.ranks_on_node = ranks_on_node,
          .one_node = one_node,
          .shards = options.zero != 0 && options.shard_size != 1,
          .allow_partial_xgmi = options.allow_partial_xgmi};
}

}  // namespace braid::launch
