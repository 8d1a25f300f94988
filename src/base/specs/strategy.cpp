#include "base/specs/strategy.h"

#include <set>

#include "base/arithmetic.h"

namespace braid {

std::vector<int> stages_holding(int group, const ModelSpec& model, const Strategy& strategy) {
  std::set<int> stages;
  for (int unit = 0; unit < std::ssize(model.units); ++unit) {
    if (std::ranges::count(model.units[unit].groups, group) > 0) stages.insert(strategy.stage_of(unit));
  }
  return {stages.begin(), stages.end()};
}

Placement place(const GroupSpec& group, const Strategy& strategy) {
  Placement placement{.slices = group.slices()};
  // Below ZeRO-3 every rank has the full weights, and a frozen group has nothing else to shard.
  if (group.trainable || (strategy.zero == 3 && !group.resident)) {
    placement.parts = strategy.mesh.size(placement.part_axis());
    // A node's hpZ copy of frozen weights never goes stale, so they are not also sharded across nodes.
    const bool on_each_node = strategy.node_copy && !group.trainable;
    if (placement.slices == 1 && !on_each_node) placement.nodes = strategy.mesh.size(Axis::node);
  }
  const bool sharded = placement.shards() > 1;
  placement.shard_elements = round_up(ceil_div(group.elements, placement.shards()), kGroupAlignment);

  if (group.trainable) placement.moments_tier = strategy.optimizer;
  if (!group.resident) {
    placement.weights_tier = strategy.params;
    placement.gradients_tier = placement.moments_tier;
  }

  const bool mixed_precision = group.trainable && layer_type(group, strategy.precision) != DType::f32;
  const bool gathered_per_use = strategy.zero == 3 && !group.resident && (mixed_precision || sharded);
  // A trainable shard must stay exact, so it cannot be a view into full weights that were quantised for the all-gather.
  if (group.trainable && strategy.int8_weights && sharded) placement.weights = Lifetime::step;
  if (gathered_per_use || placement.weights_tier != Tier::device) placement.weights = Lifetime::use;
  placement.rounded = mixed_precision && (placement.weights == Lifetime::run || placement.is_offloaded() ||
                                          (sharded && !strategy.int8_weights));
  if (group.resident) return placement;
  if ((strategy.zero >= 2 && sharded) || placement.gradients_tier != Tier::device) placement.gradients = Lifetime::use;
  placement.node_copy = strategy.node_copy && placement.weights == Lifetime::use && placement.nodes > 1;
  return placement;
}

DType layer_type(const GroupSpec& group, DType precision) {
  if (group.exact) return DType::f32;
  return group.trainable || precision != DType::f32 ? precision : group.stored_as;
}

int64_t layer_bytes(const GroupSpec& group, DType precision, int64_t elements) {
  if (group.quant_type != QuantType::none) return quantized_bytes(group.quant_type, elements);
  return elements * size_of(layer_type(group, precision));
}

}  // namespace braid
