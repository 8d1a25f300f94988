#include "model/layers/attend.h"

#include "backend/ops/rows.h"

namespace braid::nn {
namespace {

ops::Qkv gather_keys_and_values(const Pass& pass, const ops::Qkv& qkv, const Tensor& rows) {
  const auto gather = [&](const Tensor& heads) {
    return ops::gather_rows(pass.context, heads.flatten(1), rows).unflatten(1, heads.sizes().slice(1));
  };
  return {qkv.q, gather(qkv.k), gather(qkv.v)};
}

// The attention kernel does not support shared prefixes, so a prefix's keys and values are repeated for each sequence
// that continues it.
ops::Qkv repeat_prefixes(const Pass& pass, const ops::Qkv& qkv) {
  return pass.batch.attended_rows.defined() ? gather_keys_and_values(pass, qkv, pass.batch.attended_rows) : qkv;
}

// Attention's cost is quadratic in the sequence length and its output only linear, so by default recomputation keeps
// the output and does not run attention again.
ops::AttentionOutput compute_or_replay(const Pass& pass, const ops::Qkv& qkv, const AttentionScores& scores) {
  const bool keeps = !pass.savings.recompute_attention;
  const Recomputation& recomputation = pass.recomputation;
  if (keeps && recomputation.replays())
    return {recomputation.replay("attention output"), recomputation.replay("log-sum-exps")};
  ops::AttentionOutput attended = ops::attention(pass.context, repeat_prefixes(pass, qkv), {pass.batch.spans, scores});
  if (keeps) {
    recomputation.record("attention output", attended.out);
    recomputation.record("log-sum-exps", attended.log_sum_exps);
  }
  return attended;
}

}  // namespace

Tensor attend(const Pass& pass, const ops::Qkv& qkv, const AttentionScores& scores) {
  const ops::AttentionOutput attended = compute_or_replay(pass, qkv, scores);
  pass.saved.push("log-sum-exps", attended.log_sum_exps);
  pass.saved.push("attention output", attended.out);
  pass.saved.push("values", qkv.v);
  pass.saved.push("keys", qkv.k);
  pass.saved.push("queries", qkv.q);
  return attended.out;
}

Tensor attend_through_cache(const Pass& pass, const ops::KeyValueCache& cache, const ops::Qkv& qkv,
                            const AttentionScores& scores) {
  ops::Context& context = pass.context;
  const CachePlaces& places = pass.batch.cache;
  // Store all keys and values first, since one segment may read pages that another fills in this pass.
  ops::store_in_cache(context, cache, places.slots, qkv.k, qkv.v);
  const auto attend_decode = [&](const Tensor& q) {
    return ops::paged_attention(context, q, cache, places.pages, places.positions, scores);
  };
  if (places.key_slots.empty()) return attend_decode(qkv.q);

  Tensor out = context.activations(qkv.q.sizes());
  const int64_t decode_tokens = places.positions.size(0);
  if (decode_tokens > 0)
    ops::copy(context, attend_decode(qkv.q.narrow(0, 0, decode_tokens)), out.narrow(0, 0, decode_tokens));
  // A prefill has enough queries to justify a dense copy of its keys and values, which lets it use the training
  // kernels. Only one copy is held at a time.
  for (size_t i = 0; i < places.key_slots.size(); ++i) {
    const ops::AttentionSpan& span = pass.batch.spans[decode_tokens + i];
    const auto own = [&](const Tensor& rows) { return rows.narrow(0, span.query_begin, span.queries); };
    const ops::AttentionSpan alone{0, span.queries, 0, span.keys};
    const ops::Qkv dense = gather_keys_and_values(pass, {own(qkv.q), cache.k, cache.v}, places.key_slots[i]);
    ops::copy(context, ops::attention(context, dense, {.spans = {&alone, 1}, .scores = scores, .is_prefill = true}).out,
              own(out));
  }
  return out;
}

void attend_backward(const Pass& pass, const AttentionScores& scores, const Tensor& out_gradient,
                     const ops::Qkv& gradients) {
  const ops::Qkv repeated =
      repeat_prefixes(pass, {pass.saved.pop("queries"), pass.saved.pop("keys"), pass.saved.pop("values")});
  const ops::AttentionOutput attended{pass.saved.pop("attention output"), pass.saved.pop("log-sum-exps")};
  // The gradients of a shared prefix's repeats are summed.
  const Tensor& rows = pass.batch.attended_rows;
  const ops::Qkv written = rows.defined() ? ops::Qkv{gradients.q, pass.context.activations(repeated.k.sizes()),
                                                     pass.context.activations(repeated.v.sizes())}
                                          : gradients;
  ops::attention_backward(pass.context, repeated, {pass.batch.spans, scores}, attended, out_gradient, written);
  if (!rows.defined()) return;
  ops::scatter_rows(pass.context, written.k.flatten(1), rows, {gradients.k.flatten(1)});
  ops::scatter_rows(pass.context, written.v.flatten(1), rows, {gradients.v.flatten(1)});
}

}  // namespace braid::nn
