#pragma once

#include <map>
#include <set>

#include "backend/ops/weight_matrix.h"
#include "base/specs/model_spec.h"

namespace braid::nn {

// A layer's handle on a weight, or on several fused along dimension 0. A default one is absent, as a missing bias is.
struct Param {
  int group = -1;
  int64_t offset = 0;
  Shape shape;
  bool trainable = false;
  QuantType quant_type = QuantType::none;

  explicit operator bool() const { return group >= 0; }
  // Along dimension 0, of one that is not quantised.
  Param narrowed(int64_t first, int64_t count) const;
};

// The whole, flat groups that the executor lends to the running unit. One of these lasts a step.
class Params {
 public:
  void lend_weights(int group, const Tensor& flat) { weights_[group] = flat; }
  void lend_gradients(int group, const Tensor& flat) { gradients_[group] = flat; }
  void take_back();

  // The group's gradients have a new buffer, so the next write to each is a first one.
  void restart_gradients(int group);

  // Undefined for an absent param.
  Tensor weight(const Param& param) const;
  // The only way to one that may be quantised.
  ops::WeightMatrix matrix(const Param& param) const;

  // Empty for an absent or frozen param. The caller must write it: only a buffer's first call does not accumulate.
  ops::Destination gradient(const Param& param);

 private:
  std::map<int, Tensor> weights_;
  std::map<int, Tensor> gradients_;
  std::set<std::pair<int, int64_t>> written_;
};

}  // namespace braid::nn
