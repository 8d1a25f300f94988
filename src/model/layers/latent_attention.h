#pragma once

#include "model/layers/linear.h"
#include "model/layers/rms_norm.h"

namespace braid::nn {

struct LatentSizes {
  int64_t query_rank = 0;  // 0 if queries are projected in one step
  int64_t kv_rank = 0;
  // Sizes of one head:
  int64_t plain = 0;  // the part of its query and key without RoPE (qk_nope_head_dim)
  int64_t rotated = 0;
  int64_t value = 0;
  bool interleaved = false;  // RoPE pairs adjacent elements, not the two halves
  double score_scale = 1;

  int64_t query() const { return plain + rotated; }
  // The kernels need one head size for queries, keys and values, so the shorter ones are zero-padded.
  int64_t padded() const { return std::max(query(), value); }
};

// DeepSeek's multi-head latent attention (MLA). Queries, keys and values are projected from normalised low-rank
// latents, and all heads share the RoPE part of the key.
struct LatentAttention final : Layer {
  int64_t heads = 0;
  LatentSizes sizes;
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
