#pragma once

#include <map>
#include <set>

#include "backend/ops/weight_matrix.h"
#include "base/specs/model_spec.h"

namespace braid::nn {

// A layer's handle to a weight, or to several fused along dimension 0. A default-constructed Param means that the
// weight is absent, as with a missing bias.
struct Param {
  int group = -1;
  int64_t offset = 0;
  Shape shape;
  bool trainable = false;
  QuantType quant_type = QuantType::none;

  explicit operator bool() const { return group >= 0; }
  // Returns a slice along dimension 0. If the weight is quantised, its rows must be whole records.
  Param narrowed(int64_t first, int64_t count) const;
};

// The unsharded, flat parameter groups that the executor lends to the running unit. A Params lives for one program.
class Params {
 public:
  void lend_weights(int group, const Tensor& flat) { weights_[group] = flat; }
  // If `flat.accumulate` is set, the buffer holds gradients from before this Params, and no write overwrites them.
  void lend_gradients(int group, const ops::Destination& flat) { gradients_[group] = flat; }
  void take_back();

  // Call this when the group has a new gradient buffer, so that the next write to each gradient overwrites it.
  void restart_gradients(int group);

  // Returns an undefined tensor for an absent param.
  Tensor weight(const Param& param) const;
  // A weight that may be quantised must be accessed through this. Only a frozen one is rounded to int8.
  ops::WeightMatrix matrix(const Param& param, ops::Roundings roundings = {}) const;

  // Returns where to write the gradient, or an empty destination for an absent or frozen param. The caller must write
  // to it, because the first call for a buffer overwrites and all later ones accumulate.
  ops::Destination gradient(const Param& param);
  // The same for a caller that only adds, and perhaps to a part. The first call for a buffer clears it.
  Tensor gradient_sums(ops::Context& context, const Param& param);

 private:
  std::map<int, Tensor> weights_;
  std::map<int, ops::Destination> gradients_;
  std::set<std::pair<int, int64_t>> written_;
};

}  // namespace braid::nn
