#pragma once

#include "model/layers/linear.h"
#include "model/layers/rms_norm.h"

namespace braid::nn {

struct LatentSizes {
  int64_t query_rank = 0;  // 0 where queries are projected in one step
  int64_t kv_rank = 0;
  // Of a head:
  int64_t plain = 0;  // the part of its query and key that has no position
  int64_t rotated = 0;
  int64_t value = 0;
  bool interleaved = false;  // RoPE pairs neighbours, and not the two halves
  double score_scale = 1;

  int64_t query() const { return plain + rotated; }
  // The kernels take one size for all three, so the shorter are filled up with zeros.
  int64_t padded() const { return std::max(query(), value); }
};

// DeepSeek's attention. Queries, keys and values come from narrow, normalised latents, and all heads share the rotated
// part of their key.
struct LatentAttention final : Layer {
  int64_t heads = 0;
  LatentSizes sizes;
  Linear to_latents;  // that of the queries or else the queries, that of keys and values, and the rotated key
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
