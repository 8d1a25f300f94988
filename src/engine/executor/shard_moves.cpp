#include "engine/executor/shard_moves.h"

#include "backend/comm/quantized.h"
#include "backend/ops/optimizer.h"
#include "backend/ops/weight_cast.h"

namespace braid::engine {

Work ShardMoves::gather(const ParamGroup& group, std::optional<Axis> hop, const Tensor& from,
                        const Tensor& into) const {
  const ops::WeightCast cast(context_);
  if (!hop) return [cast, from, into] { cast(from, into); };
  comm::Comm& comm = world_.comm(*hop);
  const Tensor span = span_of(group, *hop, into);
  if (store_.strategy().sends_in_int8(group.spec, *hop)) {
    return [&comm, codec = ops::BlockCodec(context_, 8), from, span, staging = store_.staging(stream_of(*hop))] {
      comm::quantized_all_gather(comm, codec, from, span, staging);
    };
  }
  return [&comm, cast, from, span] {
    if (!from.is_alias_of(span)) cast(from, comm.own_shard(span));
    comm.all_gather(span);
  };
}

Work ShardMoves::reduce(const ParamGroup& group, Axis hop, const Tensor& whole, const ops::Destination& sums) const {
  return [&comm = world_.comm(hop), span = span_of(group, hop, whole), staging = store_.staging(stream_of(hop)),
          codec = ops::BlockCodec(context_, 4), residuals = group.residuals[hop], sums] {
    if (residuals.defined()) {
      comm::quantized_reduce_scatter(comm, codec, span, residuals, staging);
    } else {
      comm.reduce_scatter(span, staging);
    }
    if (!sums || sums.tensor.is_alias_of(span)) return;
    if (sums.accumulate) {
      sums.tensor.add_(comm.own_shard(span));
    } else {
      sums.tensor.copy_(comm.own_shard(span));
    }
  };
}

Work ShardMoves::all_reduce(Axis axis, const Tensor& shard) const {
  return [&comm = world_.comm(axis), shard, staging = store_.staging(stream_of(axis))] {
    comm.all_reduce(shard, staging);
  };
}

Work ShardMoves::fetch_gradients(const ParamGroup& group, const Tensor& whole) const {
  return
      [offload_buffer = group.gradients, shard = group.shard_in(whole), staging = store_.staging(StreamId::inbound)] {
        for (int64_t begin = 0; begin < shard.numel(); begin += staging.numel()) {
          const Tensor chunk_values = shard.slice(0, begin, begin + staging.numel());
          const Tensor offloaded = staging.narrow(0, 0, chunk_values.numel());
          offload_buffer.read(begin, offloaded);
          chunk_values.add_(offloaded);
        }
      };
}

Work ShardMoves::evict_gradients(const ParamGroup& group, const Tensor& whole, const Tensor& squares) const {
  return [offload_buffer = group.gradients, shard = group.shard_in(whole), squares,
          own_context = context_.twin()]() mutable {
    if (squares.defined()) ops::sum_of_squares(own_context, shard, squares);
    offload_buffer.write(0, shard);
  };
}

// Returns the part of `buffer` that the hop's collective covers. Between nodes, that is only this rank's partition.
Tensor ShardMoves::span_of(const ParamGroup& group, Axis hop, const Tensor& buffer) const {
  if (hop != Axis::node || buffer.numel() == group.placement.part_elements()) return buffer;
  return buffer.chunk(group.placement.parts)[world_.comm(Axis::shard).rank()];
}

}  // namespace braid::engine
