#pragma once

#include "core/dtype.h"
#include "core/mesh.h"
#include "core/model_spec.h"

namespace braid {

// How a step is laid out.
struct Strategy {
  Mesh mesh;  // under ZeRO-0 its shard size is 1
  int zero = 0;
  bool recompute = false;
  bool node_copy = false;  // ZeRO++'s hierarchical partition: a node's ranks keep all the weights between them
  // A pipeline cuts the units into chunks, which are dealt to the stages in turn. The units before which it does.
  std::vector<int> cuts;

  // Only these can change the result by more than rounding.
  DType precision = DType::f32;
  DType gradient_type = DType::f32;
  MomentType moment_type = MomentType::f32;
  bool int8_weights = false;
  bool int4_gradients = false;

  int chunks() const { return static_cast<int>(cuts.size()) + 1; }
  int stage_of(int unit) const {
    return static_cast<int>(std::ranges::upper_bound(cuts, unit) - cuts.begin()) % mesh.stages;
  }
};

// In order. Only a tied matrix has more than one.
std::vector<int> stages_holding(int group, const ModelSpec& model, const Strategy& strategy);

// How long a rank has a group's whole buffer.
enum class Lifetime {
  run,   // the store holds it, with the rank's shard inside it
  step,  // made at its first use in a step
  use,   // made for one forward or backward
};

// All that the ZeRO stages differ in. The optimizer's state is always a shard.
//
// A whole buffer has a part for each rank of a node, and each part has a shard for each node. So data crosses between
// nodes once, in a hop of its own.
struct Placement {
  int parts = 1;
  int nodes = 1;
  int64_t shard_elements = 0;
  Lifetime weights = Lifetime::run;
  Lifetime gradients = Lifetime::run;
  bool node_copy = false;  // this rank's part of the weights lasts the step
  bool rounded = false;    // the whole weights that last the run are in 16 bits, so the exact shard lies apart

  int shards() const { return parts * nodes; }
  int64_t part_elements() const { return nodes * shard_elements; }
  int64_t whole_elements() const { return parts * part_elements(); }
  // Along this axis, a hop begins or ends at the shards.
  Axis shard_hop() const { return nodes > 1 ? Axis::node : Axis::shard; }

  int shard_on(int rank) const { return rank % parts * nodes + rank / parts % nodes; }
  // The first of a stage's ranks that holds it.
  int rank_with(int shard) const { return shard % nodes * parts + shard / nodes; }
};

Placement place(const GroupSpec& group, const Strategy& strategy);

}  // namespace braid
