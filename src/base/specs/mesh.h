#pragma once

#include <algorithm>
#include <array>
#include <numeric>
#include <vector>

#include "base/enum_array.h"

namespace braid {

// A way to group ranks. Each axis has a Comm.
enum class Axis {
  everyone,
  shard,     // on one node, with different shards of one copy
  replica,   // with the same shard
  node,      // at the same place on the different nodes that one copy spans
  stage,     // at the same place in each pipeline stage
  ends,      // likewise in the first and last stages, which share a tied matrix
  sequence,  // with different rows of the same micro-batches
  experts,   // with different experts of each layer
  // Among the ranks that have the same experts, as `shard` and `replica` are among all:
  expert_shard,
  expert_replica,
};
constexpr std::array kAxes{Axis::everyone, Axis::shard,    Axis::replica, Axis::node,         Axis::stage,
                           Axis::ends,     Axis::sequence, Axis::experts, Axis::expert_shard, Axis::expert_replica};

template <typename Value>
using PerAxis = EnumArray<Axis, kAxes.size(), Value>;

// The queues that a rank's work is spread over: one computes, one serves each axis that meets between units, and two
// move what is offloaded.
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

// The world is stages x data x sequence. Within a stage, neighbouring ranks hold the shards of one copy, and
// different experts.
struct Mesh {
  int ranks = 1;
  int shard_size = 1;
  int shard_nodes = 1;  // how many nodes those shard_size ranks are on
  int stages = 1;
  int sequence = 1;
  int experts = 1;  // how many ranks a layer's are dealt to

  int stage_ranks() const { return ranks / stages; }
  int data_ranks() const { return stage_ranks() / sequence; }
  int data_index(int rank) const { return rank % stage_ranks() / sequence; }

  int size(Axis axis) const { return extents()[axis].size; }
  int index(Axis axis, int rank) const { return rank / extents()[axis].stride % size(axis); }

  // The ranks that differ from `rank` only along the axis, in order.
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
    PerAxis<Extent> of;
    of[Axis::everyone] = {ranks, 1};
    of[Axis::shard] = {shard_size / shard_nodes, 1};
    of[Axis::node] = {shard_nodes, shard_size / shard_nodes};
    of[Axis::replica] = {stage_ranks() / shard_size, shard_size};
    of[Axis::stage] = {stages, stage_ranks()};
    of[Axis::ends] = {std::min(stages, 2), std::max(ranks - stage_ranks(), 1)};
    of[Axis::sequence] = {sequence, 1};
    // Undivided experts go by the usual axes.
    const int expert_copy = std::lcm(shard_size, experts);
    of[Axis::experts] = {experts, 1};
    of[Axis::expert_shard] = {experts > 1 ? expert_copy / experts : 1, experts};
    of[Axis::expert_replica] = {experts > 1 ? stage_ranks() / expert_copy : 1, expert_copy};
    return of;
  }
};

}  // namespace braid
