#pragma once

#include "model/layers/attention_mixer.h"
#include "model/layers/linear.h"
#include "model/layers/rms_norm.h"
#include "model/specs/layer_specs.h"

namespace braid::nn {

// DeepSeek's multi-head latent attention (MLA). Queries, keys and values are projected from normalised low-rank
// latents, and all heads share the RoPE part of the key.
struct LatentAttention final : AttentionMixer {
  model::LatentSizes sizes;
  Linear to_latents;  // outputs the query latent (or the queries), the KV latent and the key's RoPE part
  RmsNorm query_norm;
  Linear to_queries;
  RmsNorm kv_norm;
  Linear to_keys_and_values;
  Linear out_projection;

  Tensor forward(const Pass& pass, const Tensor& x) const override;
  Tensor backward(const Pass& pass, const Tensor& gradient) const override;

 private:
  std::vector<Tensor> split_latents(const Tensor& latents) const;
  ops::Qkv heads_from(const Pass& pass, const Tensor& latents) const;
  Tensor latents_gradient(const Pass& pass, const ops::Qkv& gradients) const;
};

}  // namespace braid::nn
