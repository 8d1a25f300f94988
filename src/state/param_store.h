#pragma once

#include "comm/world.h"
#include "core/random.h"
#include "core/strategy.h"
#include "ops/moment.h"
#include "ops/weight_cast.h"
#include "state/stored_tensor.h"

namespace braid {

// The elements [begin, end) of a flattened tensor, and where they start in a shard.
struct ShardPiece {
  const TensorSpec* tensor;
  int64_t begin;
  int64_t end;
  int64_t offset;

  int64_t end_offset() const { return offset + end - begin; }
  Tensor in(const Tensor& shard) const { return shard.slice(0, offset, end_offset()); }
};

// What one rank holds of a group: nothing, if it is another stage's.
struct ParamGroup {
  GroupSpec spec;
  Placement placement;
  int shard = 0;
  int home_stage = 0;    // the first that holds it
  bool at_home = false;  // so it is measured and saved here. The last stage's copy of a tied matrix is not

  // The shard. A trained group's weights are fp32, and the rest exists only while it is being trained.
  Tensor weights;
  Tensor gradients;
  ops::Moment first_moments;
  ops::Moment second_moments;
  Tensor rounded;  // `weights` in the layers' type, where the placement keeps that. Each update renews it
  // The buffers that the shard lies in, where they last for the run.
  Tensor whole_weights;
  Tensor whole_gradients;
  // With int4 gradients, what each hop has rounded away and still owes.
  PerAxis<Tensor> residuals;

  const Tensor& weights_to_gather() const { return rounded.defined() ? rounded : weights; }
  bool is_trained_here() const { return spec.trainable && weights.defined(); }

  // The tensors in the shard, or in one of `parts` equal parts of it.
  std::vector<ShardPiece> pieces(int part = 0, int parts = 1) const;
  // In its elements [begin, end).
  std::vector<ShardPiece> pieces_within(int64_t begin, int64_t end) const;

  // A whole buffer of gradients, with zeros wherever no tensor lies: no layer writes there.
  Tensor new_whole_gradients(ops::Context& context) const;
};

class ParamStore {
 public:
  // Reads this rank's share of each tensor that `stored` has, and starts the rest from `seed`. A dry context only
  // counts.
  ParamStore(ops::Context& context, const ModelSpec& model, const Strategy& strategy, int rank,
             const StoredTensors& stored, RandomKey seed);

  // After the weights have been read from files.
  void round_weights() const;
  void prepare_to_train(ops::Context& context);
  // After a step that was not finite. Quantising spreads a NaN to residuals and padding, which no step overwrites.
  void clear_spoilt_gradients(ops::Context& context) const;

  const std::vector<ParamGroup>& groups() const { return groups_; }
  const Strategy& strategy() const { return strategy_; }
  // What values pass through as they are summed or quantised along the axis.
  const Tensor& staging(Axis axis) const { return staging_[axis]; }
  // Those of all groups, as flat bytes. Undefined without int4 gradients.
  const Tensor& residuals() const { return residuals_; }

  // Every rank calls this. The first gets the whole of one trained tensor, flat, and the others get nothing.
  Tensor collect(Comm& everyone, const std::string& name) const;

 private:
  void make_residuals(ops::Context& context);

  Strategy strategy_;
  ops::WeightCast cast_;
  std::vector<ParamGroup> groups_;
  PerAxis<Tensor> staging_;
  Tensor residuals_;
};

}  // namespace braid
