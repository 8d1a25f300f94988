#pragma once

#include <limits>

#include "base/specs/dtype.h"
#include "base/specs/mesh.h"
#include "base/specs/model_spec.h"

namespace braid {

// Where something is kept while it is not in use.
enum class Tier { device, host, disk };
constexpr std::array kTiers{Tier::device, Tier::host, Tier::disk};

template <typename Value>
using PerTier = EnumArray<Tier, kTiers.size(), Value>;

// What layers do differently, to need less memory or less work.
struct Savings {
  bool recompute_attention = false;  // a recomputed block does not keep its attention's result
  bool tiled_mlp = false;
  bool tiled_vocabulary = false;
  bool cce_filter = false;  // lossy

  auto operator<=>(const Savings&) const = default;
};

// What the task asks of the head.
struct Scoring {
  double temperature = 1;
  bool by_sequence = false;  // the objective needs all of a sequence's log-probs before it can answer for any
};

// How a step is laid out.
struct Strategy {
  Mesh mesh;  // under ZeRO-0 its shard size is 1
  int zero = 0;
  bool recompute = false;
  bool node_copy = false;  // ZeRO++'s hierarchical partition: a node's ranks keep all the weights between them
  // A pipeline cuts the units into chunks, which are dealt to the stages in turn. The units before which it does.
  std::vector<int> cuts;
  int recompute_blocks = std::numeric_limits<int>::max();  // the first so many of each stage
  Savings savings;
  Tier activations = Tier::device;
  Tier optimizer = Tier::device;  // with the gradients
  Tier params = Tier::device;
  bool gathers_for_generation = true;  // once, and holds the whole weights until it ends

  Scoring scoring;
  bool keeps_reference = false;  // a frozen copy of the trained groups, as they were at the start

  // Only these can change the result by more than rounding.
  DType precision = DType::f32;
  DType gradient_type = DType::f32;
  MomentType moment_type = MomentType::f32;
  bool int8_weights = false;
  bool int4_gradients = false;

  // Once, and where the mesh has a hop between nodes, on that alone.
  bool sends_in_int8(const GroupSpec& group, Axis hop) const {
    return int8_weights && group.quant_type == QuantType::none && (hop != Axis::shard || mesh.shard_nodes == 1);
  }
  bool uses(Tier tier) const { return activations == tier || optimizer == tier || params == tier; }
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

// All that the ZeRO stages and offloading differ in. The optimizer's state is always a shard.
//
// A whole buffer has a part for each rank of a node, and each part has a shard for each node. So data crosses between
// nodes once, in a hop of its own. A slice of experts is whole by itself, and is sharded in one hop.
struct Placement {
  int slices = 1;
  int parts = 1;
  int nodes = 1;
  int64_t shard_elements = 0;
  Lifetime weights = Lifetime::run;
  Lifetime gradients = Lifetime::run;
  bool node_copy = false;  // this rank's part of the weights lasts the step
  bool rounded = false;    // a 16-bit copy of the shard is kept for the layers, so the exact one lies apart
  // Of the shard.
  Tier weights_tier = Tier::device;  // those that are gathered
  Tier gradients_tier = Tier::device;
  Tier moments_tier = Tier::device;

  Tier master_tier() const { return rounded ? moments_tier : weights_tier; }
  bool is_offloaded() const { return weights_tier != Tier::device || moments_tier != Tier::device; }
  int shards() const { return parts * nodes; }
  int64_t part_elements() const { return nodes * shard_elements; }
  int64_t whole_elements() const { return parts * part_elements(); }
  Axis part_axis() const { return slices > 1 ? Axis::expert_shard : Axis::shard; }
  Axis replica_axis() const { return slices > 1 ? Axis::expert_replica : Axis::replica; }
  // Along this axis, a hop begins or ends at the shards.
  Axis shard_hop() const { return nodes > 1 ? Axis::node : part_axis(); }

  int shard_on(int rank) const { return rank / slices % parts * nodes + rank / parts % nodes; }
  // The first of a stage's ranks that holds it.
  int rank_with(int slice, int shard) const { return (shard % nodes * parts + shard / nodes) * slices + slice; }
};

Placement place(const GroupSpec& group, const Strategy& strategy);

// What layers see a group's weights in, unless they are quantised. Frozen ones stay as they are stored under fp32.
DType layer_type(const GroupSpec& group, DType precision);
int64_t layer_bytes(const GroupSpec& group, DType precision, int64_t elements);

}  // namespace braid
