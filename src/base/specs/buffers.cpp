#include "base/specs/buffers.h"

#include "base/arithmetic.h"

namespace braid {

// Each is a share of the largest group, so a small model's are small, and are reused as often as a large one's.
BufferSizes::BufferSizes(const ModelSpec& model, const Strategy& strategy, bool on_cpu) {
  int64_t largest_part = 4 * kQuantBlock;
  int64_t largest_updated = 0;
  bool adds_from_afar = false;
  // Over all stages, since tied ones must cut their buffers alike.
  for (const GroupSpec& group : model.groups) {
    const Placement placement = place(group, strategy);
    largest_part = std::max(largest_part, placement.part_elements());
    if (group.trainable && placement.is_offloaded())
      largest_updated = std::max(largest_updated, placement.shard_elements);
    adds_from_afar = adds_from_afar || placement.gradients_tier != Tier::device;
  }
  // A CPU adds a piece while it is in cache. An accelerator pays for each launch.
  const int64_t staged = std::min(largest_part, on_cpu ? kStagedElements : 8 * kStagedElements);
  for (const Axis axis :
       {Axis::shard, Axis::node, Axis::replica, Axis::ends, Axis::expert_shard, Axis::expert_replica}) {
    if (strategy.mesh.size(axis) > 1) staged_elements[stream_of(axis)] = staged;
  }
  if (adds_from_afar) staged_elements[StreamId::inbound] = staged;
  if (strategy.uses(Tier::disk))
    disk_request_bytes = std::min<int64_t>(round_up(largest_part / 32, kDiskBlock), 8 << 20);
  // So that even the peaks of 8-bit moments start on a block of the disk.
  constexpr int64_t kLeastSlice = kDiskBlock / kScaleBytes * kQuantBlock;
  slice_elements = std::min(round_up(largest_updated / 16, kLeastSlice), 8 * kStagedElements);
}

}  // namespace braid
