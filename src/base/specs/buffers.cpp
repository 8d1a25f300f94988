#include "base/specs/buffers.h"

#include "base/arithmetic.h"

namespace braid {

// Each size is a fraction of the largest parameter group, so a small model has small buffers, and reuses them as often
// as a large model does.
BufferSizes::BufferSizes(const ModelSpec& model, const Strategy& strategy, bool on_cpu) {
  int64_t largest_part = 4 * kQuantBlock;
  int64_t largest_updated = 0;
  bool offloads_gradients = false;
  // This covers the groups of all pipeline stages, since stages with tied weights must chunk their buffers alike.
  for (const GroupSpec& group : model.groups) {
    const Placement placement = place(group, strategy);
    largest_part = std::max(largest_part, placement.part_elements());
    if (group.trainable && placement.is_offloaded())
      largest_updated = std::max(largest_updated, placement.shard_elements);
    offloads_gradients = offloads_gradients || placement.gradients_tier != Tier::device;
  }
  // A CPU accumulates a chunk while it is in cache. A GPU pays for each kernel launch, so its chunks are larger.
  const int64_t staged = std::min(largest_part, on_cpu ? kStagedElements : 8 * kStagedElements);
  for (const Axis axis :
       {Axis::shard, Axis::node, Axis::replica, Axis::ends, Axis::expert_shard, Axis::expert_replica}) {
    if (strategy.mesh.size(axis) > 1) staged_elements[stream_of(axis)] = staged;
  }
  if (offloads_gradients) staged_elements[StreamId::inbound] = staged;
  if (strategy.uses(Tier::disk))
    disk_request_bytes = std::min<int64_t>(round_up(largest_part / 32, kDiskBlock), 8 << 20);
  // Slices are a multiple of this, so that even the absmax scales of 8-bit moments start on a disk block.
  constexpr int64_t kSliceAlignment = kDiskBlock / kScaleBytes * kQuantBlock;
  slice_elements = std::min(round_up(largest_updated / 16, kSliceAlignment), 8 * kStagedElements);
}

}  // namespace braid
