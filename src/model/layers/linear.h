#pragma once

#include "model/layers/layer.h"

namespace braid::nn {

// One or more projections of the same input, such as q, k and v, with their outputs side by side.
struct Linear final : Layer {
  // Neighbouring projections that are one matrix, and so one GEMM. They split only where one trains and the next is
  // frozen, or where a quantised one ends inside a block.
  struct FusedWeight {
    Param weight;  // [outputs, inputs]
    Param bias;
    int64_t first_output = 0;

    Tensor outputs_in(const Tensor& y) const {
      return weight.shape[0] == y.size(-1) ? y : y.narrow(-1, first_output, weight.shape[0]);
    }
  };

  // LoRA on one projection.
  struct Adapter {
    Param up;  // B: [outputs, rank]
    int64_t first_output = 0;
    int64_t first_rank = 0;  // its rows of `down`
    double scale = 1;
    Param magnitude;  // DoRA's: [outputs]

    Tensor outputs_in(const Tensor& y) const { return y.narrow(-1, first_output, up.shape[0]); }
  };

  int64_t outputs = 0;
  std::vector<FusedWeight> fused_weights;
  std::vector<Adapter> adapters;
  Param down;  // every adapter's A, fused: [ranks, inputs]
  double dropout = 0;
  uint64_t dropout_salt = 0;
  bool may_round = true;  // under fp8_gemm. The head does not
  bool in_fp32 = false;   // its outputs, whatever the precision: a router's
  // This with each of the adapters that a generated row may choose. The slabs are the same, and run once for all rows.
  std::vector<Linear> served;

  Tensor forward(const Pass& pass, const Tensor& x) const override;
  Tensor backward(const Pass& pass, const Tensor& gradient) const override;

  // For a caller that can make the input again more cheaply than it can be kept. Backward reads it only if learns().
  Tensor forward_forgetting_input(const Pass& pass, const Tensor& x) const;
  Tensor backward_given_input(const Pass& pass, const Tensor& gradient, const Tensor& x) const;
  bool learns() const;

  // Some of the outputs, of one plain projection.
  Linear narrowed(int64_t first, int64_t count) const;

 private:
  bool drops(const Pass& pass) const { return dropout > 0 && pass.row_keys.defined(); }
  Tensor dropped(const Pass& pass, const Tensor& x) const;
  bool adapters_go_first(const Pass& pass) const;

  // Without the biases.
  Tensor project(const Pass& pass, const Tensor& x) const;
  Tensor project_backward(const Pass& pass, const Tensor& gradient, const Tensor& x) const;
  void fused_weights_forward(const Pass& pass, const Tensor& x, const ops::Destination& y) const;
  void fused_weights_backward(const Pass& pass, const Tensor& gradient, const Tensor& x,
                              const ops::Destination& x_gradient) const;
  void adapters_forward(const Pass& pass, const Tensor& x, const ops::Destination& y) const;
  void adapters_backward(const Pass& pass, const Tensor& gradient, const Tensor& x,
                         const ops::Destination& x_gradient) const;
  void served_forward(const Pass& pass, const Tensor& x, const Tensor& y) const;

  // In dora.cpp.
  bool is_dora() const { return !adapters.empty() && adapters[0].magnitude; }
  Tensor dora_factors(const Pass& pass) const;
  Tensor kept_dora_factors(const Pass& pass) const;
  Tensor dora_forward(const Pass& pass, const Tensor& x) const;
  Tensor dora_backward(const Pass& pass, const Tensor& gradient, const Tensor& x) const;
};

}  // namespace braid::nn
