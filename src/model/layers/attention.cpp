#include "model/layers/attention.h"

#include "backend/ops/rows.h"

namespace braid::nn {
namespace {

bool covers_all_heads(const RmsNorm& norm, const Tensor& heads) {
  return norm.size() == heads.size(1) * heads.size(2);
}

// Returns the heads with a row for each vector that the norm covers. Single heads are copied, since they are not evenly
// spaced in the fused projection.
Tensor as_norm_rows(const Pass& pass, const RmsNorm& norm, const Tensor& heads) {
  if (covers_all_heads(norm, heads)) return heads.flatten(1);
  return ops::cloned(pass.context, heads).flatten(0, 1);
}

}  // namespace

Tensor Attention::forward(const Pass& pass, const Tensor& x) const {
  ops::Qkv qkv = split(qkv_projection.forward(pass.with_only_saving(false), x));
  qkv.q = normalise_and_rotate(pass, q_norm, qkv.q);
  qkv.k = normalise_and_rotate(pass, k_norm, qkv.k);
  return out_projection.forward(pass, mix(pass, qkv).flatten(1));
}

Tensor Attention::backward(const Pass& pass, const Tensor& gradient) const {
  const Tensor out_gradient = out_projection.backward(pass, gradient).unflatten(1, {query_heads, head_size});
  const Tensor fused_gradient = pass.context.activations({gradient.size(0), qkv_projection.outputs});
  const ops::Qkv gradients = split(fused_gradient);
  mix_backward(pass, out_gradient, gradients);
  normalise_and_rotate_backward(pass, k_norm, gradients.k);
  normalise_and_rotate_backward(pass, q_norm, gradients.q);
  return qkv_projection.backward(pass, fused_gradient);
}

ops::Qkv Attention::split(const Tensor& fused) const {
  const Tensor heads = fused.view({fused.size(0), query_heads + 2 * kv_heads, head_size});
  const std::vector<Tensor> parts = heads.split_with_sizes({query_heads, kv_heads, kv_heads}, 1);
  return {parts[0], parts[1], parts[2]};
}

// The RoPE kernel can normalise in the same pass, if both cover exactly one head.
bool Attention::is_fused_with_rope(const Pass& pass, const RmsNorm& norm) const {
  return norm && rope_table && norm.size() == head_size && cos_sin(pass).size(1) == head_size;
}

Tensor Attention::normalise_and_rotate(const Pass& pass, const RmsNorm& norm, const Tensor& heads) const {
  if (is_fused_with_rope(pass, norm)) {
    pass.saved.push("projected heads", heads);
    return ops::rope(pass.context, heads, cos_sin(pass), norm.weight(pass));
  }
  const Tensor normed = norm ? norm.forward(pass, as_norm_rows(pass, norm, heads)).view(heads.sizes()) : heads;
  return rope_table ? ops::rope(pass.context, normed, cos_sin(pass), {}) : normed;
}

void Attention::normalise_and_rotate_backward(const Pass& pass, const RmsNorm& norm, const Tensor& gradient) const {
  if (is_fused_with_rope(pass, norm)) {
    ops::rope_backward(pass.context, gradient, pass.saved.pop("projected heads"), cos_sin(pass), norm.weight(pass),
                       pass.params.gradient(norm.scale));
    return;
  }
  if (rope_table) ops::rope_backward(pass.context, gradient, {}, cos_sin(pass), {}, {});
  if (!norm) return;
  const Tensor rows_gradient = norm.backward(pass, as_norm_rows(pass, norm, gradient));
  if (!covers_all_heads(norm, gradient)) ops::copy(pass.context, rows_gradient.view(gradient.sizes()), gradient);
}

}  // namespace braid::nn
