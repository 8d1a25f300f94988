#include "core/strategy.h"

#include "core/arithmetic.h"

namespace braid {

Placement place(const GroupSpec& group, const Strategy& strategy) {
  // Below stage 3 the whole weights are always at hand, and a frozen group has nothing else to divide.
  const bool divided = group.trainable || (strategy.zero == 3 && !group.resident);
  Placement placement{.shards = divided ? strategy.mesh.shard_size : 1};
  placement.shard_elements = round_up(ceil_div(group.elements, placement.shards), kGroupAlignment);

  // A trained shard is fp32, so it cannot lie inside whole weights of another type.
  const bool cast = group.trainable && strategy.precision != DType::f32;
  if (cast) placement.weights = Lifetime::step;
  if (group.resident) return placement;
  if (strategy.zero == 3 && (cast || placement.shards > 1)) placement.weights = Lifetime::use;
  if (strategy.zero >= 2 && placement.shards > 1) placement.gradients = Lifetime::use;
  return placement;
}

}  // namespace braid
