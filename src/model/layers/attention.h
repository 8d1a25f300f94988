#pragma once

#include "backend/ops/paged_attention.h"
#include "model/layers/linear.h"
#include "model/layers/rms_norm.h"

namespace braid::nn {

// Causal grouped-query self-attention, usually with RoPE.
struct Attention final : Layer {
  int64_t query_heads = 0;
  int64_t kv_heads = 0;
  int64_t head_size = 0;
  int64_t window = 0;  // the sliding window, or 0 for none
  bool rotates = true;
  Linear qkv_projection;
  Linear out_projection;
  RmsNorm q_norm;  // applied to each head; absent in most models
  RmsNorm k_norm;

  Tensor forward(const Pass& pass, const Tensor& x) const override;
  Tensor backward(const Pass& pass, const Tensor& gradient) const override;

 private:
  ops::Qkv split(const Tensor& fused) const;
};

// These choose the attention that the pass needs: local, sequence-parallel (Ulysses), or through the layer's KV cache.
Tensor attend_in(const Pass& pass, const Layer& layer, const ops::Qkv& qkv, int64_t window);
void attend_backward_in(const Pass& pass, int64_t window, const Tensor& out_gradient, const ops::Qkv& gradients);

}  // namespace braid::nn
