#include "nn/attend.h"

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
ops::Attended compute_or_replay(const Pass& pass, const ops::Qkv& qkv, int64_t window) {
  if (pass.replayed != nullptr) return {pass.replayed->pop(), pass.replayed->pop()};
  ops::Attended attended = ops::attention(pass.context, with_prefixes(pass, qkv), {pass.batch.spans, window});
  if (pass.recorded != nullptr) pass.recorded->insert(pass.recorded->end(), {attended.out, attended.log_sums});
  return attended;
}

}  // namespace

Tensor attend(const Pass& pass, const ops::Qkv& qkv, int64_t window) {
  const ops::Attended attended = compute_or_replay(pass, qkv, window);
  for (const Tensor& kept : {attended.log_sums, attended.out, qkv.v, qkv.k, qkv.q}) pass.stash.push(kept);
  return attended.out;
}

void attend_backward(const Pass& pass, int64_t window, const Tensor& out_gradient, const ops::Qkv& gradients) {
  const ops::Qkv repeated = with_prefixes(pass, {pass.stash.pop(), pass.stash.pop(), pass.stash.pop()});
  const ops::Attended attended{pass.stash.pop(), pass.stash.pop()};
  // The gradients of a shared prefix's repeats are summed.
  const Tensor& rows = pass.batch.attended_rows;
  const ops::Qkv written = rows.defined() ? ops::Qkv{gradients.q, pass.context.activations(repeated.k.sizes()),
                                                     pass.context.activations(repeated.v.sizes())}
                                          : gradients;
  ops::attention_backward(pass.context, repeated, {pass.batch.spans, window}, attended, out_gradient, written);
  if (!rows.defined()) return;
  ops::scatter_rows(pass.context, written.k.flatten(1), rows, {gradients.k.flatten(1)});
  ops::scatter_rows(pass.context, written.v.flatten(1), rows, {gradients.v.flatten(1)});
}

}  // namespace braid
