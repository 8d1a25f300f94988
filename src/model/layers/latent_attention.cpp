#include "model/layers/latent_attention.h"

#include <cmath>

#include "backend/ops/rows.h"

namespace braid::nn {
namespace {

// Returns a copy of the heads, truncated or zero-padded to `size`.
Tensor resized_heads(ops::Context& context, const Tensor& heads, int64_t size) {
  const int64_t common = std::min(size, heads.size(2));
  Tensor out = context.activations({heads.size(0), heads.size(1), size});
  ops::copy(context, heads.narrow(2, 0, common), out.narrow(2, 0, common));
  ops::clear(context, out.slice(2, common));
  return out;
}

// Views the heads as [tokens, heads, 2, pairs]. Reordering elements leaves the scores unchanged, provided that queries
// and keys get the same order.
Tensor by_pairs(const Tensor& heads, bool interleaved) {
  const int64_t pairs = heads.size(2) / 2;
  return interleaved ? heads.unflatten(2, {pairs, 2}).mT() : heads.unflatten(2, {2, pairs});
}

Tensor apply_rope(const Pass& pass, const Tensor& cos_sin, const Tensor& heads, bool interleaved) {
  const Tensor dense = pass.context.activations(heads.sizes());
  ops::copy(pass.context, by_pairs(heads, interleaved), by_pairs(dense, false));
  return ops::rope(pass.context, dense, cos_sin);
}

// The backward of apply_rope. It overwrites `dense`.
void apply_rope_backward(const Pass& pass, const Tensor& cos_sin, const Tensor& dense, const Tensor& into,
                         bool interleaved) {
  ops::rope_backward(pass.context, dense, {}, cos_sin);
  ops::copy(pass.context, by_pairs(dense, false), by_pairs(into, interleaved));
}

// The scores are divided by sqrt(padded head size), so this rescales the queries to give score_scale in its place.
void correct_scale(const Pass& pass, const Tensor& queries, const model::LatentSizes& sizes) {
  ops::scale(pass.context, queries, sizes.score_scale * std::sqrt(sizes.padded()));
}

}  // namespace

Tensor LatentAttention::forward(const Pass& pass, const Tensor& x) const {
  const Pass inner = pass.with_only_saving(false);
  const Tensor out = mix(pass, heads_from(inner, to_latents.forward(inner, x)));
  return out_projection.forward(pass, resized_heads(pass.context, out, sizes.value).flatten(1));
}

Tensor LatentAttention::backward(const Pass& pass, const Tensor& gradient) const {
  ops::Context& context = pass.context;
  const Tensor out_gradient = resized_heads(
      context, out_projection.backward(pass, gradient).unflatten(1, {query_heads, sizes.value}), sizes.padded());
  const auto like_out = [&] { return context.activations(out_gradient.sizes()); };
  const ops::Qkv gradients{like_out(), like_out(), like_out()};
  mix_backward(pass, out_gradient, gradients);
  return to_latents.backward(pass, latents_gradient(pass, gradients));
}

std::vector<Tensor> LatentAttention::split_latents(const Tensor& latents) const {
  return latents.split_with_sizes({latents.size(1) - sizes.kv_rank - sizes.rotated, sizes.kv_rank, sizes.rotated}, 1);
}

ops::Qkv LatentAttention::heads_from(const Pass& pass, const Tensor& latents) const {
  ops::Context& context = pass.context;
  const std::vector<Tensor> parts = split_latents(latents);
  const Tensor queries =
      (sizes.query_rank > 0 ? to_queries.forward(pass, query_norm.forward(pass, parts[0])) : parts[0])
          .unflatten(1, {query_heads, sizes.query()});
  const Tensor keys_and_values = to_keys_and_values.forward(pass, kv_norm.forward(pass, parts[1]))
                                     .unflatten(1, {query_heads, sizes.plain + sizes.value});

  const auto with_rotated = [&](const Tensor& plain, const Tensor& unrotated) {
    Tensor whole = resized_heads(context, plain.narrow(2, 0, sizes.plain), sizes.padded());
    ops::copy(context, apply_rope(pass, cos_sin(pass), unrotated, sizes.interleaved),
              whole.narrow(2, sizes.plain, sizes.rotated));
    return whole;
  };
  ops::Qkv qkv{with_rotated(queries, queries.slice(2, sizes.plain)),
               with_rotated(keys_and_values, parts[2].unsqueeze(1)),
               resized_heads(context, keys_and_values.slice(2, sizes.plain), sizes.padded())};
  correct_scale(pass, qkv.q, sizes);
  return qkv;
}

Tensor LatentAttention::latents_gradient(const Pass& pass, const ops::Qkv& gradients) const {
  ops::Context& context = pass.context;
  Tensor latents = context.activations({gradients.q.size(0), to_latents.outputs});
  const std::vector<Tensor> parts = split_latents(latents);
  const auto rotated_part = [&](const Tensor& whole) { return whole.narrow(2, sizes.plain, sizes.rotated); };

  apply_rope_backward(pass, cos_sin(pass), ops::sum_heads(context, rotated_part(gradients.k)), parts[2].unsqueeze(1),
                      sizes.interleaved);
  const Tensor keys_and_values =
      resized_heads(context, gradients.k.narrow(2, 0, sizes.plain), sizes.plain + sizes.value);
  ops::copy(context, gradients.v.narrow(2, 0, sizes.value), keys_and_values.slice(2, sizes.plain));
  ops::copy(context, kv_norm.backward(pass, to_keys_and_values.backward(pass, keys_and_values.flatten(1))), parts[1]);

  correct_scale(pass, gradients.q, sizes);
  const Tensor queries = resized_heads(context, gradients.q.narrow(2, 0, sizes.plain), sizes.query());
  apply_rope_backward(pass, cos_sin(pass), resized_heads(context, rotated_part(gradients.q), sizes.rotated),
                      rotated_part(queries), sizes.interleaved);
  const Tensor flat = queries.flatten(1);
  ops::copy(context, sizes.query_rank > 0 ? query_norm.backward(pass, to_queries.backward(pass, flat)) : flat,
            parts[0]);
  return latents;
}

}  // namespace braid::nn
