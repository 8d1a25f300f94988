#pragma once

#include "model/layers/layer.h"

namespace braid::nn {

// One or more projections of the same input, such as q, k and v, with their outputs side by side.
struct Linear final : Layer {
  // Adjacent projections that are stored as one matrix, and so run as one GEMM. They are split only between a trained
  // and a frozen projection, between two types of quantisation, or where a quantised one ends inside a quantisation
  // block.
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
    Param lora_b;  // [outputs, rank]
    int64_t first_output = 0;
    int64_t first_rank = 0;  // its first row in `lora_a`
    double scale = 1;
    Param magnitude;  // DoRA's magnitude vector: [outputs]

    Tensor outputs_in(const Tensor& y) const { return y.narrow(-1, first_output, lora_b.shape[0]); }
  };

  static constexpr std::string_view kSavedInput = "linear input";

  int64_t outputs = 0;
  std::vector<FusedWeight> fused_weights;
  std::vector<Adapter> adapters;
  Param lora_a;  // the A matrices of all adapters, fused: [sum of ranks, inputs]
  double dropout = 0;
  uint64_t dropout_salt = 0;
  ops::Roundings roundings{.to_fp8 = true, .to_int8 = true};
  bool in_fp32 = false;  // outputs are fp32 in any precision, as a router needs
  // A copy of this layer for each adapter that a generation request may choose. The copies share the base weights,
  // whose GEMM runs once for all tokens.
  std::vector<Linear> served;

  Tensor forward(const Pass& pass, const Tensor& x) const override;
  Tensor backward(const Pass& pass, const Tensor& gradient) const override;

  // These do not save the input, for a caller that would rather recompute it. Backward reads `x` only if
  // is_trainable().
  Tensor forward_without_saving_input(const Pass& pass, const Tensor& x) const;
  Tensor backward_given_input(const Pass& pass, const Tensor& gradient, const Tensor& x) const;
  bool is_trainable() const;

  // Returns the layer for the outputs [first, first + count). It must be a single projection.
  Linear narrowed(int64_t first, int64_t count) const;

 private:
  bool uses_dropout(const Pass& pass) const { return dropout > 0 && pass.row_keys.defined(); }
  Tensor apply_dropout(const Pass& pass, const Tensor& x) const;
  Tensor new_output(const Pass& pass, const Tensor& x) const;

  // These leave out the biases.
  Tensor project(const Pass& pass, const Tensor& x) const;
  Tensor project_backward(const Pass& pass, const Tensor& gradient, const Tensor& x) const;
  void fused_weights_forward(const Pass& pass, const Tensor& x, const ops::Destination& y,
                             std::span<const ops::Addend> addends = {}) const;
  void fused_weights_backward(const Pass& pass, const Tensor& gradient, const Tensor& x, const Tensor& x_gradient,
                              std::span<const ops::Addend> addends = {}) const;
  // Multiplies by A, and returns the products with B for the base weight's GEMM to add.
  std::vector<ops::Addend> adapters_forward(const Pass& pass, const Tensor& x) const;
  // Writes the gradients of the B matrices, and returns that of A's output.
  Tensor lora_b_backward(const Pass& pass, const Tensor& gradient) const;
  void served_forward(const Pass& pass, const Tensor& x, const Tensor& y) const;

  // In dora.cpp.
  bool is_dora() const { return !adapters.empty() && adapters[0].magnitude; }
  Tensor dora_factors(const Pass& pass) const;
  Tensor cached_dora_factors(const Pass& pass) const;
  Tensor dora_forward(const Pass& pass, const Tensor& x) const;
  Tensor dora_backward(const Pass& pass, const Tensor& gradient, const Tensor& x) const;
};

}  // namespace braid::nn
