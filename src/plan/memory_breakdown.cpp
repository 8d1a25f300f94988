#include "plan/memory_breakdown.h"

#include "backend/ops/block_codec.h"
#include "base/specs/buffers.h"

namespace braid::plan {
namespace {

void add_group(const GroupSpec& group, const Strategy& strategy, PerTier<MemoryBreakdown>& held) {
  const Placement placement = place(group, strategy);
  const int64_t shard = placement.shard_elements;
  const auto elements = [&](Lifetime lifetime) {
    return lifetime == Lifetime::run ? placement.whole_elements() : shard;
  };
  if (placement.weights == Lifetime::run || placement.rounded || !group.trainable) {
    held[placement.weights_tier].weights += layer_bytes(group, strategy.precision, elements(placement.weights));
  } else {
    held[placement.master_tier()].weights += shard * size_of(DType::f32);
  }
  if (!group.trainable) return;
  if (placement.rounded) held[placement.master_tier()].optimizer += shard * size_of(DType::f32);
  held[placement.gradients_tier].gradients += elements(placement.gradients) * size_of(strategy.gradient_type);
  held[placement.moments_tier].optimizer += 2 * bytes_of_moment(strategy.moment_type, shard);
  if (strategy.int4_gradients)
    held[Tier::device].buffers += ops::BlockCodec::residual_bytes(placement.whole_elements() - shard);
}

}  // namespace

void MemoryBreakdown::add(const MemoryBreakdown& more) {
  weights += more.weights;
  gradients += more.gradients;
  optimizer += more.optimizer;
  activations += more.activations;
  buffers += more.buffers;
  snapshots += more.snapshots;
  runtime += more.runtime;
}

std::vector<PerTier<MemoryBreakdown>> param_store_memory(const ModelSpec& model, const Strategy& strategy,
                                                         bool on_cpu) {
  const BufferSizes sizes(model, strategy, on_cpu);
  PerTier<MemoryBreakdown> fixed;
  for (const int64_t elements : sizes.staged_elements.values)
    fixed[Tier::device].buffers += elements * size_of(strategy.gradient_type);
  fixed[Tier::host].buffers = sizes.disk_bytes();

  std::vector<PerTier<MemoryBreakdown>> stages(strategy.mesh.stages, fixed);
  std::vector<bool> counted(stages.size() * model.groups.size());
  for (int unit = 0; unit < std::ssize(model.units); ++unit) {
    const int stage = strategy.stage_of(unit);
    for (const int group : model.units[unit].groups) {
      const size_t slot = stage * model.groups.size() + group;
      if (counted[slot]) continue;
      counted[slot] = true;
      add_group(model.groups[group], strategy, stages[stage]);
      if (!strategy.keeps_reference || !model.groups[group].changes()) continue;
      GroupSpec reference = model.groups[group];
      reference.trainable = false;
      add_group(reference, strategy, stages[stage]);
    }
  }
  return stages;
}

std::vector<int64_t> checkpoint_bytes_of(const ModelSpec& model, const Strategy& strategy) {
  std::vector<int64_t> stages(strategy.mesh.stages);
  std::vector<bool> counted(model.groups.size());
  for (int unit = 0; unit < std::ssize(model.units); ++unit) {
    for (const int index : model.units[unit].groups) {
      const GroupSpec& group = model.groups[index];
      if (!group.trainable || counted[index]) continue;
      counted[index] = true;
      const Placement placement = place(group, strategy);
      int64_t& bytes = stages[strategy.stage_of(unit)];
      bytes += 3 * size_of(DType::f32) * placement.shard_elements / strategy.mesh.size(placement.replica_axis());
      if (strategy.int4_gradients)
        bytes += ops::BlockCodec::residual_bytes(placement.whole_elements() - placement.shard_elements);
    }
  }
  return stages;
}

}  // namespace braid::plan
