#include "runtime/shard_moves.h"

#include "comm/quantized.h"
#include "ops/weight_cast.h"

namespace braid {

Work ShardMoves::gather(const ParamGroup& group, std::optional<Axis> hop, const Tensor& from,
                        const Tensor& into) const {
  const ops::WeightCast cast(context_);
  if (!hop) return [cast, from, into] { cast(from, into); };
  Comm& comm = world_.comm(*hop);
  const Tensor span = span_of(group, *hop, into);
  // Once, and where the mesh has a hop between nodes, on that alone.
  const Strategy& strategy = store_.strategy();
  if (strategy.int8_weights && (hop == Axis::node || strategy.mesh.shard_nodes == 1)) {
    return [&comm, codec = ops::BlockCodec(context_, 8), from, span, staging = store_.staging(*hop)] {
      quantized_all_gather(comm, codec, from, span, staging);
    };
  }
  return [&comm, cast, from, span] {
    if (!from.is_alias_of(span)) cast(from, comm.own_part(span));
    comm.all_gather(span);
  };
}

Work ShardMoves::reduce(const ParamGroup& group, Axis hop, const Tensor& whole, bool accumulate) const {
  const bool copies = hop == group.placement.shard_hop() && !group.gradients.is_alias_of(whole);
  return [&comm = world_.comm(hop), span = span_of(group, hop, whole), staging = store_.staging(hop),
          codec = ops::BlockCodec(context_, 4), residuals = group.residuals[hop],
          shard = copies ? group.gradients : Tensor(), accumulate] {
    if (residuals.defined()) {
      quantized_reduce_scatter(comm, codec, span, residuals, staging);
    } else {
      comm.reduce_scatter(span, staging);
    }
    if (shard.defined()) accumulate ? shard.add_(comm.own_part(span)) : shard.copy_(comm.own_part(span));
  };
}

Work ShardMoves::all_reduce(const ParamGroup& group, Axis axis) const {
  return [&comm = world_.comm(axis), shard = group.gradients, staging = store_.staging(axis)] {
    comm.all_reduce(shard, staging);
  };
}

// Between nodes, a rank deals only in its own part of a whole buffer.
Tensor ShardMoves::span_of(const ParamGroup& group, Axis hop, const Tensor& buffer) const {
  if (hop != Axis::node || buffer.numel() == group.placement.part_elements()) return buffer;
  return buffer.chunk(group.placement.parts)[world_.comm(Axis::shard).rank()];
}

}  // namespace braid
