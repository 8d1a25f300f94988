#pragma once

#include "backend/comm/world.h"
#include "base/random.h"
#include "checkpoint/safetensors/stored_tensor.h"
#include "engine/parameters/initial_weights.h"
#include "engine/parameters/param_group.h"

namespace braid::engine {

// One rank's share of every group, each array on the tier that its placement names.
class ParamStore {
 public:
  // Reads this rank's share of each tensor that `stored` has, and starts the rest from `seed`.
  ParamStore(ops::Context& context, const ModelSpec& model, const Strategy& strategy, int rank,
             const checkpoint::StoredTensors& stored, RandomKey seed, const Path& offload_dir);

  void prepare_to_train(ops::Context& context);
  // Replaces the shard's weights, a run at a time, with what `read` puts into each piece.
  void fill_weights(const ParamGroup& group, const std::function<void(const ShardPiece&, const Tensor&)>& read) const;
  // After a step that was not finite. Quantising spreads a NaN to residuals and padding, which no step overwrites.
  void clear_spoilt_gradients(ops::Context& context) const;

  const std::vector<ParamGroup>& groups() const { return groups_; }
  // The same as they were at the start, and all frozen, if the strategy keeps that. Frozen ones are not held twice.
  const std::vector<ParamGroup>& reference_groups() const { return reference_groups_; }
  const Strategy& strategy() const { return strategy_; }
  const BufferSizes& buffer_sizes() const { return sizes_; }
  ops::OffloadAllocator& offload_allocator() const { return *offload_allocator_; }
  // What values pass through as they are summed or quantised on the lane.
  const Tensor& staging(StreamId stream) const { return staging_[stream]; }
  // Those of all groups, as flat bytes. Undefined without int4 gradients.
  const Tensor& residuals() const { return residuals_; }

  // Every rank calls this, and the first one's sink gets the elements [begin, end) of a tensor that may have changed.
  void collect(comm::Comm& everyone, const ParamGroup& group, const TensorSpec& tensor, int64_t begin, int64_t end,
               const checkpoint::TensorSink& sink) const;

 private:
  ParamGroup load(ops::Context& context, const GroupSpec& spec, int index, int rank, const InitialWeights& initial);
  void make_weights(ops::Context& context, ParamGroup& group);
  void make_residuals(ops::Context& context);

  Strategy strategy_;
  ops::Context loading_;
  BufferSizes sizes_;
  std::unique_ptr<ops::OffloadAllocator> offload_allocator_;
  std::vector<ParamGroup> groups_;
  std::vector<ParamGroup> reference_groups_;
  PerStream<Tensor> staging_;
  Tensor residuals_;
};

}  // namespace braid::engine
