#pragma once

#include <algorithm>
#include <array>
#include <numeric>
#include <vector>

#include "base/enum_array.h"

namespace braid {

// An axis of the device mesh: a way to divide the ranks into process groups. Each axis has a Comm.
enum class Axis {
  everyone,
  shard,     // ranks on one node that hold different shards of one model replica
  replica,   // ranks that hold the same shard
  node,      // corresponding ranks on the nodes that one model replica spans
  stage,     // corresponding ranks in each pipeline stage
  ends,      // corresponding ranks in the first and last stages, which share tied weights
  sequence,  // sequence parallelism: different tokens of the same micro-batches
  experts,   // expert parallelism: different experts of each layer
  // Like `shard` and `replica`, but among the ranks that hold the same experts:
  expert_shard,
  expert_replica,
};
constexpr std::array kAxes{Axis::everyone, Axis::shard,    Axis::replica, Axis::node,         Axis::stage,
                           Axis::ends,     Axis::sequence, Axis::experts, Axis::expert_shard, Axis::expert_replica};

template <typename Value>
using PerAxis = EnumArray<Axis, kAxes.size(), Value>;

// A rank's streams: one for compute, one for each axis whose collectives run between units, and two for offload
// transfers.
enum class StreamId { compute, shard, replica, node, stage, ends, inbound, outbound };
constexpr std::array kStreams{StreamId::compute, StreamId::shard, StreamId::replica, StreamId::node,
                              StreamId::stage,   StreamId::ends,  StreamId::inbound, StreamId::outbound};

template <typename Value>
using PerStream = EnumArray<StreamId, kStreams.size(), Value>;

constexpr StreamId stream_of(Axis axis) {
  if (axis == Axis::expert_shard) return StreamId::shard;
  if (axis == Axis::expert_replica) return StreamId::replica;
  return axis == Axis::sequence || axis == Axis::experts ? StreamId::compute : static_cast<StreamId>(axis);
}
static_assert(stream_of(Axis::everyone) == StreamId::compute && stream_of(Axis::ends) == StreamId::ends);

// The device mesh: pipeline stages x data parallel x sequence parallel. Within a stage, neighbouring ranks hold the
// shards of one model replica, and different experts.
struct Mesh {
  int ranks = 1;
  int shard_size = 1;
  int shard_nodes = 1;  // how many nodes those shard_size ranks are on
  int stages = 1;
  int sequence = 1;
  int experts = 1;  // the expert-parallel size: how many ranks a layer's experts are partitioned over

  int stage_ranks() const { return ranks / stages; }
  int data_ranks() const { return stage_ranks() / sequence; }
  int data_index(int rank) const { return rank % stage_ranks() / sequence; }

  int size(Axis axis) const { return extents()[axis].size; }
  int index(Axis axis, int rank) const { return rank / extents()[axis].stride % size(axis); }

  // Returns the ranks that differ from `rank` only along the axis, in order.
  std::vector<int> members(Axis axis, int rank) const {
    const int stage = index(Axis::stage, rank);
    if (axis == Axis::ends && stage > 0 && stage + 1 < stages) return {rank};
    const auto [count, stride] = extents()[axis];
    const int first = rank - index(axis, rank) * stride;
    std::vector<int> found(count);
    for (int i = 0; i < count; ++i) found[i] = first + i * stride;
    return found;
  }

 private:
  struct Extent {
    int size;
    int stride;
  };

  PerAxis<Extent> extents() const {
    PerAxis<Extent> by_axis;
    by_axis[Axis::everyone] = {ranks, 1};
    by_axis[Axis::shard] = {shard_size / shard_nodes, 1};
    by_axis[Axis::node] = {shard_nodes, shard_size / shard_nodes};
    by_axis[Axis::replica] = {stage_ranks() / shard_size, shard_size};
    by_axis[Axis::stage] = {stages, stage_ranks()};
    by_axis[Axis::ends] = {std::min(stages, 2), std::max(ranks - stage_ranks(), 1)};
    by_axis[Axis::sequence] = {sequence, 1};
    // Without expert parallelism, experts use `shard` and `replica`, and the expert axes have size 1.
    const int expert_replica_ranks = std::lcm(shard_size, experts);
    by_axis[Axis::experts] = {experts, 1};
    by_axis[Axis::expert_shard] = {experts > 1 ? expert_replica_ranks / experts : 1, experts};
    by_axis[Axis::expert_replica] = {experts > 1 ? stage_ranks() / expert_replica_ranks : 1, expert_replica_ranks};
    return by_axis;
  }
};

}  // namespace braid
