#pragma once

#include "backend/device/offload_buffer.h"
#include "backend/ops/moment.h"
#include "base/specs/strategy.h"

namespace braid::engine {

// The elements [begin, end) of a flattened tensor, and where they start in a shard.
struct ShardPiece {
  const TensorSpec* tensor;
  int64_t begin;
  int64_t end;
  int64_t offset;

  int64_t end_offset() const { return offset + end - begin; }
  // `run` holds the shard from its element `first` on.
  Tensor in(const Tensor& run, int64_t first) const { return run.narrow(0, offset - first, end - begin); }
};

// What of a tensor lies in the elements [begin, end) of a shard. It may be nothing.
ShardPiece piece_of(const TensorSpec& tensor, const Placement& placement, int slice, int shard, int64_t begin,
                    int64_t end);

// One of AdamW's moments for a shard.
struct OffloadedMoment {
  ops::Moment::Kind kind = ops::Moment::first;
  MomentType type = MomentType::f32;
  ops::OffloadBuffer values;
  ops::OffloadBuffer absmax;

  // Over the tensor that `part` gives for each shelf.
  ops::Moment over(const auto& part) const { return {kind, type, part(values), absmax ? part(absmax) : Tensor()}; }
  // Whole blocks of fp32 values, rounded to the nearest.
  void write(int64_t begin, const Tensor& exact) const;
};

// What one rank holds of a group: nothing, if it is another stage's.
struct ParamGroup {
  GroupSpec spec;
  Placement placement;
  int slice = 0;  // of the experts
  int shard = 0;
  int home_stage = 0;    // the first that holds it
  bool at_home = false;  // so it is measured and saved here. The last stage's copy of a tied matrix is not

  // The shard. A trained group's weights are fp32, and the rest exists only while it is being trained.
  ops::OffloadBuffer weights;
  ops::OffloadBuffer gradients;
  OffloadedMoment first_moments;
  OffloadedMoment second_moments;
  ops::OffloadBuffer rounded;  // `weights` in the layers' type, where the placement keeps that. Each update renews it
  // The buffers that the shard lies in, where they last for the run.
  Tensor whole_weights;
  Tensor whole_gradients;
  // With int4 gradients, what each hop has rounded away and still owes.
  PerAxis<Tensor> residuals;

  const ops::OffloadBuffer& weights_to_gather() const { return rounded ? rounded : weights; }
  bool is_trained_here() const { return spec.trainable && weights; }
  bool is_steered_here() const { return spec.steered && weights; }
  Tensor shard_in(const Tensor& whole) const { return whole.chunk(placement.shards())[shard]; }

  // The tensors in one of `parts` equal parts of the shard.
  std::vector<ShardPiece> pieces(int part, int parts) const;
  // In its elements [begin, end).
  std::vector<ShardPiece> pieces_within(int64_t begin, int64_t end) const;

  // A whole buffer of gradients, with zeros wherever no tensor lies: no layer writes there.
  Tensor new_whole_gradients(ops::Context& context) const;
};

// For so many elements of a group's weights, as layers see them.
Tensor new_layer_weights(ops::Context& context, const GroupSpec& group, int64_t elements);

}  // namespace braid::engine
