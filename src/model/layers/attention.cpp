#include "model/layers/attention.h"

#include "model/layers/attend.h"
#include "model/layers/ulysses.h"

namespace braid::nn {

Tensor Attention::forward(const Pass& pass, const Tensor& x) const {
  const Tensor fused = qkv_projection.forward(pass.with_only_saving(false), x);
  if (q_norm.scale) pass.saved.push(fused);
  ops::Qkv qkv = split(fused);
  if (rotates) {
    qkv.q = ops::rope(pass.context, qkv.q, pass.batch.cos_sin, q_norm.weight(pass));
    qkv.k = ops::rope(pass.context, qkv.k, pass.batch.cos_sin, k_norm.weight(pass));
  }
  return out_projection.forward(pass, attend_in(pass, *this, qkv, window).flatten(1));
}

Tensor Attention::backward(const Pass& pass, const Tensor& gradient) const {
  const Tensor out_gradient = out_projection.backward(pass, gradient).unflatten(1, {query_heads, head_size});
  const Tensor fused_gradient = pass.context.activations({gradient.size(0), qkv_projection.outputs});
  const ops::Qkv gradients = split(fused_gradient);
  attend_backward_in(pass, window, out_gradient, gradients);
  if (!rotates) return qkv_projection.backward(pass, fused_gradient);
  const ops::Qkv projected = q_norm.scale ? split(pass.saved.pop()) : ops::Qkv();
  ops::rope_backward(pass.context, gradients.q, projected.q, pass.batch.cos_sin, q_norm.weight(pass),
                     pass.params.gradient(q_norm.scale));
  ops::rope_backward(pass.context, gradients.k, projected.k, pass.batch.cos_sin, k_norm.weight(pass),
                     pass.params.gradient(k_norm.scale));
  return qkv_projection.backward(pass, fused_gradient);
}

ops::Qkv Attention::split(const Tensor& fused) const {
  const Tensor heads = fused.view({fused.size(0), query_heads + 2 * kv_heads, head_size});
  const std::vector<Tensor> parts = heads.split_with_sizes({query_heads, kv_heads, kv_heads}, 1);
  return {parts[0], parts[1], parts[2]};
}

Tensor attend_in(const Pass& pass, const Layer& layer, const ops::Qkv& qkv, int64_t window) {
  if (pass.decode == nullptr)
    return pass.batch.is_divided() ? attend_over_ranks(pass, qkv, window) : attend(pass, qkv, window);
  Tensor& kv_cache = pass.decode->of_layer[&layer];
  if (!kv_cache.defined())
    kv_cache = pass.context.activations({2, pass.decode->pages * kPageTokens, qkv.k.size(1), qkv.k.size(2)});
  return attend_through_cache(pass, {kv_cache[0], kv_cache[1]}, qkv, window);
}

void attend_backward_in(const Pass& pass, int64_t window, const Tensor& out_gradient, const ops::Qkv& gradients) {
  if (pass.batch.is_divided()) {
    attend_over_ranks_backward(pass, window, out_gradient, gradients);
  } else {
    attend_backward(pass, window, out_gradient, gradients);
  }
}

}  // namespace braid::nn
