#pragma once

#include <optional>

#include "engine/parameters/param_store.h"

namespace braid::engine {

// All that an instruction does after its buffers are made. For the background, it holds its tensors by value: a
// failure may end the executor while a lane still waits for a peer.
using Work = std::function<void()>;

// The work of moving groups between their shards and their whole buffers, one hop at a time.
class ShardMoves {
 public:
  ShardMoves(const ops::Context& context, const ParamStore& store, comm::World& world)
      : context_(context), store_(store), world_(world) {}

  // `from` is the shard, or what an earlier hop filled. With no `hop` there is one shard, and only its type changes.
  Work gather(const ParamGroup& group, std::optional<Axis> hop, const Tensor& from, const Tensor& into) const;
  // Spoils `whole`. The hop that reaches the shard may also put it into `sums`.
  Work reduce(const ParamGroup& group, Axis hop, const Tensor& whole, const ops::Destination& sums) const;
  Work all_reduce(Axis axis, const Tensor& shard) const;

  // Of offloaded gradients. The first adds them to those in `whole`, and the second puts those in their place, with the
  // sum of their squares in `squares` if that is given.
  Work fetch_gradients(const ParamGroup& group, const Tensor& whole) const;
  Work evict_gradients(const ParamGroup& group, const Tensor& whole, const Tensor& squares) const;

 private:
  Tensor span_of(const ParamGroup& group, Axis hop, const Tensor& buffer) const;

  const ops::Context& context_;
  const ParamStore& store_;
  comm::World& world_;
};

}  // namespace braid::engine
