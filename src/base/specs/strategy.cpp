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
  // Below stage 3 the whole weights are always at hand, and a frozen group has nothing else to divide.
  if (group.trainable || (strategy.zero == 3 && !group.resident)) {
    placement.parts = strategy.mesh.size(placement.part_axis());
    // A node's copy of frozen weights never goes stale, so it is all that is kept of them.
    const bool on_each_node = strategy.node_copy && !group.trainable;
    if (placement.slices == 1 && !on_each_node) placement.nodes = strategy.mesh.size(Axis::node);
  }
  const bool divided = placement.shards() > 1;
  placement.shard_elements = round_up(ceil_div(group.elements, placement.shards()), kGroupAlignment);

  if (group.trainable) placement.moments_tier = strategy.optimizer;
  if (!group.resident) {
    placement.weights_tier = strategy.params;
    placement.gradients_tier = placement.moments_tier;
  }

  const bool narrow = group.trainable && strategy.precision != DType::f32;
  const bool by_use = strategy.zero == 3 && !group.resident && (narrow || divided);
  // A trained shard is exact, so it cannot lie inside whole weights that are quantised.
  if (group.trainable && strategy.int8_weights && divided) placement.weights = Lifetime::step;
  if (by_use || placement.weights_tier != Tier::device) placement.weights = Lifetime::use;
  placement.rounded =
      narrow && (placement.weights == Lifetime::run || placement.is_offloaded() || (divided && !strategy.int8_weights));
  if (group.resident) return placement;
  if ((strategy.zero >= 2 && divided) || placement.gradients_tier != Tier::device) placement.gradients = Lifetime::use;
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
