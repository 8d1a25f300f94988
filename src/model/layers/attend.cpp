#include "model/layers/attend.h"

#include "backend/ops/rows.h"

namespace braid::nn {
namespace {

// Returns the call's queries, and the keys and values that they attend to.
ops::Qkv operands_of(const Pass& pass, const AttentionCall& call, const ops::Qkv& qkv) {
  if (!call.key_rows.defined()) return qkv;
  const auto gather = [&](const Tensor& heads) {
    return ops::gather_rows(pass.context, heads.flatten(1), call.key_rows).unflatten(1, heads.sizes().slice(1));
  };
  return {call.rows_in(qkv.q), gather(qkv.k), gather(qkv.v), qkv.sinks};
}

ops::AttentionMask mask_of(const Pass& pass, const AttentionCall& call, const AttentionScores& scores) {
  const Tensor& ahead = pass.batch.ahead_in_views;
  return {.spans = call.spans,
          .scores = scores,
          .is_prefill = pass.mode == Mode::decode,
          .ahead = scores.sight == Sight::whole_images && ahead.defined() ? call.rows_in(ahead) : Tensor()};
}

// Returns the output, and then each call's log-sum-exps.
std::vector<Tensor> compute(const Pass& pass, const ops::Qkv& qkv, const AttentionScores& scores) {
  const std::vector<AttentionCall>& calls = pass.batch.attention_calls;
  std::vector<Tensor> results{calls.size() > 1 ? pass.context.activations(qkv.q.sizes()) : Tensor()};
  for (const AttentionCall& call : calls) {
    const ops::AttentionOutput part =
        ops::attention(pass.context, operands_of(pass, call, qkv), mask_of(pass, call, scores));
    results.push_back(part.log_sum_exps);
    if (calls.size() > 1) {
      ops::copy(pass.context, part.out, call.rows_in(results[0]));
    } else {
      results[0] = part.out;
    }
  }
  return results;
}

// Attention's cost is quadratic in the sequence length and its output only linear, so by default recomputation keeps
// the output and does not run attention again.
std::vector<Tensor> compute_or_replay(const Pass& pass, const ops::Qkv& qkv, const AttentionScores& scores) {
  if (pass.savings.recompute_attention) return compute(pass, qkv, scores);
  const Recomputation& recomputation = pass.recomputation;
  std::vector<Tensor> results =
      recomputation.replays() ? std::vector<Tensor>(1 + pass.batch.attention_calls.size()) : compute(pass, qkv, scores);
  for (Tensor& result : results) {
    if (recomputation.replays()) result = recomputation.replay("attention's result");
    recomputation.record("attention's result", result);
  }
  return results;
}

}  // namespace

Tensor attend(const Pass& pass, const ops::Qkv& qkv, const AttentionScores& scores) {
  const std::vector<Tensor> results = compute_or_replay(pass, qkv, scores);
  for (size_t i = results.size() - 1; i > 0; --i) pass.saved.push("log-sum-exps", results[i]);
  pass.saved.push("attention output", results[0]);
  pass.saved.push("sinks", qkv.sinks);
  pass.saved.push("values", qkv.v);
  pass.saved.push("keys", qkv.k);
  pass.saved.push("queries", qkv.q);
  return results[0];
}

Tensor attend_through_cache(const Pass& pass, const ops::KeyValueCache& cache, const ops::Qkv& qkv,
                            const AttentionScores& scores) {
  ops::Context& context = pass.context;
  const CachePlaces& places = pass.batch.cache_for(scores.window);
  // Store all keys and values first, since one segment may read pages that another fills in this pass.
  if (qkv.k.defined()) ops::store_in_cache(context, cache, places.slots, qkv.k, qkv.v);
  const auto attend_decode = [&](const Tensor& q) {
    return ops::paged_attention(context, q, cache, places.pages, places.positions, scores, qkv.sinks);
  };
  if (places.prefills.empty()) return attend_decode(qkv.q);

  Tensor out = context.activations(qkv.q.sizes());
  const int64_t decode_tokens = places.positions.size(0);
  if (decode_tokens > 0)
    ops::copy(context, attend_decode(qkv.q.narrow(0, 0, decode_tokens)), out.narrow(0, 0, decode_tokens));
  // A prefill has enough queries to justify a dense copy of its keys and values, which lets it use the training
  // kernels. Only one copy is held at a time.
  for (const AttentionCall& call : places.prefills) {
    const ops::Qkv dense = operands_of(pass, call, {qkv.q, cache.k, cache.v, qkv.sinks});
    ops::copy(context, ops::attention(context, dense, mask_of(pass, call, scores)).out, call.rows_in(out));
  }
  return out;
}

void attend_backward(const Pass& pass, const AttentionScores& scores, const Tensor& out_gradient,
                     const ops::Qkv& gradients) {
  ops::Context& context = pass.context;
  const ops::Qkv qkv{pass.saved.pop("queries"), pass.saved.pop("keys"), pass.saved.pop("values"),
                     pass.saved.pop("sinks")};
  const Tensor out = pass.saved.pop("attention output");
  for (const AttentionCall& call : pass.batch.attention_calls) {
    const ops::Qkv operands = operands_of(pass, call, qkv);
    const ops::Qkv written = call.key_rows.defined()
                                 ? ops::Qkv{call.rows_in(gradients.q), context.activations(operands.k.sizes()),
                                            context.activations(operands.v.sizes()), gradients.sinks}
                                 : gradients;
    ops::attention_backward(context, operands, mask_of(pass, call, scores),
                            {call.rows_in(out), pass.saved.pop("log-sum-exps")}, call.rows_in(out_gradient), written);
    if (!call.key_rows.defined()) continue;
    // The gradients of a shared prefix's copies are summed.
    ops::scatter_rows(context, written.k.flatten(1), call.key_rows, {gradients.k.flatten(1), call.first_row > 0});
    ops::scatter_rows(context, written.v.flatten(1), call.key_rows, {gradients.v.flatten(1), call.first_row > 0});
  }
}

}  // namespace braid::nn
