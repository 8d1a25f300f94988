#pragma once

#include <vector>

namespace braid {

// A way to group ranks. Each axis has a Comm and a lane of its own; that of `everyone` is the lane that computes.
enum class Axis { everyone, shard, replica };
constexpr int kAxes = 3;

// Neighbouring ranks, which are on one node wherever they can be, hold the shards of one replica.
struct Mesh {
  int ranks = 1;
  int shard_size = 1;

  int size(Axis axis) const {
    if (axis == Axis::everyone) return ranks;
    return axis == Axis::shard ? shard_size : ranks / shard_size;
  }

  int index(Axis axis, int rank) const { return rank / stride(axis) % size(axis); }

  // The ranks that differ from `rank` only along the axis, in order.
  std::vector<int> members(Axis axis, int rank) const {
    std::vector<int> found(size(axis));
    for (int i = 0; i < size(axis); ++i) found[i] = rank + (i - index(axis, rank)) * stride(axis);
    return found;
  }

 private:
  int stride(Axis axis) const { return axis == Axis::replica ? shard_size : 1; }
};

}  // namespace braid
