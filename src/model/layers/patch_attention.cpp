#include "model/layers/patch_attention.h"

#include "backend/ops/rows.h"

namespace braid::nn {

using model::PatchRope;

PatchAttention::Parts PatchAttention::heads_in(const std::vector<Tensor>& projected) const {
  const std::vector<Tensor> parts = projected.size() == 1 ? projected[0].chunk(3, 1) : projected;
  const auto as_heads = [&](int part) { return parts[part].unflatten(1, {-1, head_size}); };
  return {as_heads(0), as_heads(1), as_heads(2)};
}

// RoPE's kernel pairs an element with the one half a head away, and Gemma 4 with the one a quarter away. Swapping the
// two middle quarters turns either into the other, and changes no product of a query with a key.
Tensor PatchAttention::regrouped(const Pass& pass, const Tensor& heads) const {
  if (rope != PatchRope::by_halves) return heads;
  return ops::cloned(pass.context, heads.unflatten(2, {2, 2, -1}).transpose(2, 3)).flatten(2);
}

Tensor PatchAttention::forward(const Pass& pass, const Tensor& x) const {
  std::vector<Tensor> projected(projections.size());
  std::ranges::transform(projections, projected.begin(), [&](const auto& layer) { return layer->forward(pass, x); });
  Parts parts = heads_in(projected);
  for (size_t index = 0; index < parts.size(); ++index) {
    Tensor& heads = parts[index];
    if (norms[index]) heads = norms[index].forward(pass, heads.flatten(0, 1)).view(heads.sizes());
    if (index < 2 && rope != PatchRope::none)
      heads = ops::rope(pass.context, regrouped(pass, heads), pass.patches->cos_sin);
  }
  const ops::AttentionSpan span{0, x.size(0), 0, x.size(0)};
  const ops::AttentionOutput attended =
      ops::attention(pass.context, {parts[0], parts[1], parts[2]}, {{&span, 1}, scores});
  pass.saved.push("log-sum-exps", attended.log_sum_exps);
  pass.saved.push("attention output", attended.out);
  pass.saved.push("values", parts[2]);
  pass.saved.push("keys", parts[1]);
  pass.saved.push("queries", parts[0]);
  return out_projection->forward(pass, attended.out.flatten(1));
}

Tensor PatchAttention::backward(const Pass& pass, const Tensor& gradient) const {
  ops::Context& context = pass.context;
  const Tensor out_gradient = out_projection->backward(pass, gradient).unflatten(1, {-1, head_size});
  const ops::Qkv qkv{pass.saved.pop("queries"), pass.saved.pop("keys"), pass.saved.pop("values")};
  const ops::AttentionOutput attended{pass.saved.pop("attention output"), pass.saved.pop("log-sum-exps")};
  const int64_t patches = gradient.size(0);
  const auto room_for = [&](int64_t heads) { return context.activations({patches, heads * head_size}); };
  const std::vector<Tensor> projected =
      projections.size() == 1 ? std::vector{room_for(3 * qkv.q.size(1))}
                              : std::vector{room_for(qkv.q.size(1)), room_for(qkv.k.size(1)), room_for(qkv.v.size(1))};
  const Parts parts = heads_in(projected);
  const ops::AttentionSpan span{0, patches, 0, patches};
  ops::attention_backward(context, qkv, {{&span, 1}, scores}, attended, out_gradient, {parts[0], parts[1], parts[2]});
  for (int index = 2; index >= 0; --index) {
    const Tensor& heads = parts[index];
    if (index < 2 && rope != PatchRope::none) ops::rope_backward(context, heads, {}, pass.patches->cos_sin);
    if (index < 2 && rope == PatchRope::by_halves) ops::copy(context, regrouped(pass, heads), heads);
    if (norms[index]) norms[index].backward(pass, heads.flatten(0, 1));
  }
  Tensor x_gradient = projections.back()->backward(pass, projected.back());
  for (int64_t index = std::ssize(projections) - 2; index >= 0; --index)
    ops::add(context, x_gradient, projections[index]->backward(pass, projected[index]));
  return x_gradient;
}

}  // namespace braid::nn
