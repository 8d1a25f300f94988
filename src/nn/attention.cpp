#include "nn/attention.h"

#include "core/error.h"
#include "ops/rows.h"

namespace braid {

namespace {

// The attention kernel knows no prefixes, so a shared one's keys and values are repeated for each continuation.
ops::Qkv with_prefixes(const Pass& pass, const ops::Qkv& qkv) {
  if (!pass.batch.attended_rows.defined()) return qkv;
  const auto gather = [&](const Tensor& heads) {
    return ops::gather_rows(pass.context, heads.flatten(1), pass.batch.attended_rows)
        .unflatten(1, heads.sizes().slice(1));
  };
  return {qkv.q, gather(qkv.k), gather(qkv.v)};
}

// Attention's cost grows with the square of the length and its result only in step, so recompute keeps it.
ops::Attended attend(const Pass& pass, const ops::Qkv& qkv, int64_t window) {
  if (pass.replayed != nullptr) return {pass.replayed->pop(), pass.replayed->pop()};
  ops::Attended attended = ops::attention(pass.context, with_prefixes(pass, qkv), {pass.batch.spans, window});
  if (pass.recorded != nullptr) pass.recorded->insert(pass.recorded->end(), {attended.out, attended.log_sums});
  return attended;
}

// The gradients of a shared prefix's repeats are summed.
void attend_backward(const Pass& pass, const ops::Qkv& qkv, int64_t window, const ops::Attended& attended,
                     const Tensor& out_gradient, const ops::Qkv& gradients) {
  const Tensor& rows = pass.batch.attended_rows;
  const ops::Qkv repeated = with_prefixes(pass, qkv);
  const ops::Qkv written = rows.defined() ? ops::Qkv{gradients.q, pass.context.activations(repeated.k.sizes()),
                                                     pass.context.activations(repeated.v.sizes())}
                                          : gradients;
  ops::attention_backward(pass.context, repeated, {pass.batch.spans, window}, attended, out_gradient, written);
  if (!rows.defined()) return;
  ops::scatter_rows(pass.context, written.k.flatten(1), rows, {gradients.k.flatten(1)});
  ops::scatter_rows(pass.context, written.v.flatten(1), rows, {gradients.v.flatten(1)});
}

}  // namespace

Tensor Attention::forward(const Pass& pass, const Tensor& x) const {
  const Tensor fused = qkv_projection.forward(pass.with_only_stashes(false), x);
  ops::Qkv qkv = split(fused);
  qkv.q = ops::rope(pass.context, qkv.q, pass.batch.angles, q_norm.weight(pass));
  qkv.k = ops::rope(pass.context, qkv.k, pass.batch.angles, k_norm.weight(pass));
  if (pass.decode != nullptr) qkv = with_cache(pass, qkv);
  const ops::Attended attended = attend(pass, qkv, window);
  for (const Tensor& kept : {fused, qkv.q, qkv.k, attended.out, attended.log_sums}) pass.stash.push(kept);
  return out_projection.forward(pass, attended.out.flatten(1));
}

Tensor Attention::backward(const Pass& pass, const Tensor& gradient) const {
  const Tensor out_gradient = out_projection.backward(pass, gradient).unflatten(1, {query_heads, head_size});
  const Tensor log_sums = pass.stash.pop();
  const Tensor out = pass.stash.pop();
  const Tensor k = pass.stash.pop();
  const Tensor q = pass.stash.pop();
  const ops::Qkv projected = split(pass.stash.pop());

  const Tensor fused_gradient = pass.context.activations({gradient.size(0), qkv_projection.outputs});
  const ops::Qkv gradients = split(fused_gradient);
  attend_backward(pass, {q, k, projected.v}, window, {out, log_sums}, out_gradient, gradients);
  ops::rope_backward(pass.context, gradients.q, projected.q, pass.batch.angles, q_norm.weight(pass),
                     pass.params.gradient(q_norm.scale));
  ops::rope_backward(pass.context, gradients.k, projected.k, pass.batch.angles, k_norm.weight(pass),
                     pass.params.gradient(k_norm.scale));
  return qkv_projection.backward(pass, fused_gradient);
}

ops::Qkv Attention::split(const Tensor& fused) const {
  const Tensor heads = fused.unflatten(1, {query_heads + 2 * kv_heads, head_size});
  return {heads.narrow(1, 0, query_heads), heads.narrow(1, query_heads, kv_heads),
          heads.narrow(1, query_heads + kv_heads, kv_heads)};
}

// Appends the new keys and values to the cached ones, and attends to all.
ops::Qkv Attention::with_cache(const Pass& pass, const ops::Qkv& qkv) const {
  expect(pass.batch.spans.size() == 1, "one sequence is generated at a time");
  const ops::AttentionSpan& span = pass.batch.spans[0];
  Tensor& cache = pass.decode->of_layer[this];
  if (!cache.defined()) cache = pass.context.activations({2, pass.decode->capacity, kv_heads, head_size});
  const Tensor fresh = cache.narrow(1, span.keys - span.queries, span.queries);
  ops::copy(pass.context, qkv.k, fresh[0]);
  ops::copy(pass.context, qkv.v, fresh[1]);
  return {qkv.q, cache[0], cache[1]};
}

}  // namespace braid
