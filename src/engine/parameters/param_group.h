#pragma once

#include "backend/device/offload_buffer.h"
#include "backend/ops/moment.h"
#include "base/specs/strategy.h"

namespace braid::engine {

// The elements [begin, end) of a flattened tensor, and the offset at which they start in a shard.
struct ShardPiece {
  const TensorSpec* tensor;
  int64_t begin;
  int64_t end;
  int64_t offset;

  int64_t end_offset() const { return offset + end - begin; }
  // Returns this piece's view of `run`, which holds the shard's elements from `first` on.
  Tensor in(const Tensor& run, int64_t first) const { return run.narrow(0, offset - first, end - begin); }
};

// Returns the piece of the tensor that lies in the elements [begin, end) of a shard. It may be empty.
ShardPiece piece_of(const TensorSpec& tensor, const Placement& placement, int slice, int shard, int64_t begin,
                    int64_t end);

// One of AdamW's moments for a shard.
struct OffloadedMoment {
  ops::Moment::Kind kind = ops::Moment::first;
  MomentType type = MomentType::f32;
  ops::OffloadBuffer values;
  ops::OffloadBuffer absmax;

  // Returns the moment as tensors, with `part` mapping each offload buffer to a tensor.
  ops::Moment over(const auto& part) const { return {kind, type, part(values), absmax ? part(absmax) : Tensor()}; }
  // Writes fp32 values, rounded to nearest. They must be whole quantisation blocks.
  void write(int64_t begin, const Tensor& exact) const;
};

// One rank's shard of a parameter group. Its buffers are empty if the group belongs to another pipeline stage.
struct ParamGroup {
  GroupSpec spec;
  Placement placement;
  int slice = 0;  // which slice of the experts this rank holds
  int shard = 0;
  int home_stage = 0;     // the first stage that holds the group
  bool is_owner = false;  // this stage saves it and counts its norm; false for the last stage's tied copy

  // The shard. A trained group has fp32 master weights, and its gradients and moments exist only during training.
  ops::OffloadBuffer weights;
  ops::OffloadBuffer gradients;
  OffloadedMoment first_moments;
  OffloadedMoment second_moments;
  ops::OffloadBuffer rounded;  // `weights` in the compute dtype, if the placement keeps that; updated every step
  // The unsharded buffers that contain the shard, if they persist for the whole run.
  Tensor whole_weights;
  Tensor whole_gradients;
  // With int4 gradients, each hop's quantisation error, kept for error feedback.
  PerAxis<Tensor> residuals;

  const ops::OffloadBuffer& weights_to_gather() const { return rounded ? rounded : weights; }
  bool is_trained_here() const { return spec.trainable && weights; }
  bool is_steered_here() const { return spec.updated_without_gradient && weights; }
  Tensor shard_in(const Tensor& whole) const { return whole.chunk(placement.shards())[shard]; }

  // Returns the pieces of tensors in one of `parts` equal parts of the shard.
  std::vector<ShardPiece> pieces(int part, int parts) const;
  // Returns the pieces of tensors in the shard's elements [begin, end).
  std::vector<ShardPiece> pieces_within(int64_t begin, int64_t end) const;

  // Allocates an unsharded gradient buffer. Only the padding between tensors is zeroed, since no layer writes there.
  Tensor new_whole_gradients(ops::Context& context) const;
};

// Allocates a buffer for `elements` of a group's weights, in the dtype or quantised format that layers read.
Tensor new_layer_weights(ops::Context& context, const GroupSpec& group, int64_t elements);

}  // namespace braid::engine
