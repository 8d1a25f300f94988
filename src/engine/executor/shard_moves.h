#pragma once

#include <optional>

#include "engine/parameters/param_store.h"

namespace braid::engine {

// What an instruction does once its buffers are allocated. Background work must capture its tensors by value, since a
// failure may destroy the executor while a stream is still waiting for a peer.
using Work = std::function<void()>;

// Builds the work that moves parameter groups between their shards and their unsharded buffers, one hop at a time.
class ShardMoves {
 public:
  ShardMoves(const ops::Context& context, const ParamStore& store, comm::World& world)
      : context_(context), store_(store), world_(world) {}

  // All-gathers weights. `from` is the shard, or an earlier hop's output. With no `hop` there is one shard, and it is
  // only cast.
  Work gather(const ParamGroup& group, std::optional<Axis> hop, const Tensor& from, const Tensor& into) const;
  // Reduce-scatters gradients, and overwrites `whole`. The hop that reaches the shard may also write it to `sums`.
  Work reduce(const ParamGroup& group, Axis hop, const Tensor& whole, const ops::Destination& sums) const;
  Work all_reduce(Axis axis, const Tensor& shard) const;

  // For offloaded gradients. fetch_gradients adds them to this rank's shard of `whole`. evict_gradients replaces them
  // with that shard, and writes the sum of its squares to `squares` if that is defined.
  Work fetch_gradients(const ParamGroup& group, const Tensor& whole) const;
  Work evict_gradients(const ParamGroup& group, const Tensor& whole, const Tensor& squares) const;

 private:
  Tensor span_of(const ParamGroup& group, Axis hop, const Tensor& buffer) const;

  const ops::Context& context_;
  const ParamStore& store_;
  comm::World& world_;
};

}  // namespace braid::engine
