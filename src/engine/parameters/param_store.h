#pragma once

#include "backend/comm/world.h"
#include "base/random.h"
#include "checkpoint/safetensors/stored_tensor.h"
#include "engine/parameters/initial_weights.h"
#include "engine/parameters/param_group.h"

namespace braid::engine {

// One rank's shard of every parameter group, with each buffer on the tier that its placement names.
class ParamStore {
 public:
  // Reads this rank's shard of each tensor that `stored` has, and initialises the rest from `seed`.
  ParamStore(ops::Context& context, const ModelSpec& model, const Strategy& strategy, int rank,
             const checkpoint::StoredTensors& stored, RandomKey seed, const Path& offload_dir);

  void prepare_to_train(ops::Context& context);
  // Replaces the shard's weights, a chunk at a time, with what `read` writes for each piece.
  void fill_weights(const ParamGroup& group, const std::function<void(const ShardPiece&, const Tensor&)>& read) const;
  // Call this after a step with non-finite gradients. Quantisation spreads a NaN to the residuals and the padding,
  // which no step overwrites.
  void clear_spoilt_gradients(ops::Context& context) const;

  const std::vector<ParamGroup>& groups() const { return groups_; }
  // The reference model: a frozen copy of the initial groups, if the strategy keeps one. Groups that never change share
  // their buffers with groups().
  const std::vector<ParamGroup>& reference_groups() const { return reference_groups_; }
  const Strategy& strategy() const { return strategy_; }
  const BufferSizes& buffer_sizes() const { return sizes_; }
  ops::OffloadAllocator& offload_allocator() const { return *offload_allocator_; }
  // The stream's scratch buffer for values that are being summed or quantised.
  const Tensor& staging(StreamId stream) const { return staging_[stream]; }
  // The error-feedback residuals of all groups, as flat bytes. Undefined without int4 gradients.
  const Tensor& residuals() const { return residuals_; }

  // Gathers the elements [begin, end) of a trained or steered tensor into rank 0's sink. Every rank must call this.
  void collect(comm::Comm& everyone, const ParamGroup& group, const TensorSpec& tensor, int64_t begin, int64_t end,
               const checkpoint::TensorSink& sink) const;

 private:
  ParamGroup load(ops::Context& context, const GroupSpec& spec, int index, int rank, const InitialWeights& initial);
  void make_weights(ops::Context& context, ParamGroup& group);
  void make_residuals(ops::Context& context);

  Strategy strategy_;
  ops::Context load_context_;
  BufferSizes sizes_;
  std::unique_ptr<ops::OffloadAllocator> offload_allocator_;
  std::vector<ParamGroup> groups_;
  std::vector<ParamGroup> reference_groups_;
  PerStream<Tensor> staging_;
  Tensor residuals_;
};

}  // namespace braid::engine
