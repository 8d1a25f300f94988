#pragma once

#include "model/layers/attention_mixer.h"
#include "model/layers/linear.h"
#include "model/layers/rms_norm.h"
#include "model/specs/layer_specs.h"

namespace braid::nn {

// Causal grouped-query self-attention, with or without RoPE and QK-norm.
class Attention final : public AttentionMixer {
 public:
  Tensor forward(const Pass& pass, const Tensor& x) const override;
  Tensor backward(const Pass& pass, const Tensor& gradient) const override;

  Linear qkv_projection;
  Linear out_projection;
  // Absent in most models. A norm covers one head or all of a token's heads, according to the size of its weight.
  RmsNorm q_norm;
  RmsNorm k_norm;
  model::OutputGate output_gate = model::OutputGate::none;

 private:
  // Returns views of the projection's q, k and v, and of its gates if it has any.
  std::pair<ops::Qkv, Tensor> split(const Tensor& fused) const;
  // Replaces the gradient of the gated output with that of the ungated one. `spare` has the output's size.
  void gate_backward(const Pass& pass, const Tensor& gradient, const Tensor& gates_gradient, const Tensor& spare) const;
  // Whether one kernel normalises and rotates both the queries and the keys.
  bool rotates_together(const Pass& pass) const;
  ops::HeadNorms head_norms(const Pass& pass) const;
  // These are for the queries or the keys alone.
  Tensor normalise_and_rotate(const Pass& pass, const RmsNorm& norm, const Tensor& heads) const;
  // Overwrites `gradient`.
  void normalise_and_rotate_backward(const Pass& pass, const RmsNorm& norm, const Tensor& gradient) const;
};

}  // namespace braid::nn
