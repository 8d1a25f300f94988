#include <cmath>

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>

#include "backend/ops/attention_kernels.h"

namespace braid::ops {
namespace {

// The scores of this many queries are held at a time.
constexpr int64_t kPortableQueries = 256;

// Some of a span's queries with the keys that they see, as views of [KV head, group, token, ...].
struct PortableBlock {
  AttentionSpan span;
  AttentionScores rule;
  int64_t kv_heads;
  int64_t first_own;  // the index of the first query's own key
  Tensor ahead;

  Tensor queries(const Tensor& x) const {
    return x.narrow(0, span.query_begin, span.queries).unflatten(1, {kv_heads, -1}).movedim(0, 2);
  }
  Tensor keys(const Tensor& x) const { return x.narrow(0, span.key_begin, span.keys).unsqueeze(2).movedim(0, 2); }

  Tensor scores(const Qkv& qkv) const {
    const Tensor key_index = at::arange(span.keys, qkv.q.options().dtype(at::kLong));
    const Tensor distance = key_index.narrow(0, first_own, span.queries).unsqueeze(1) - key_index;
    const Tensor masked = distance >= (rule.window > 0 ? rule.window : span.keys);
    if (rule.sight != Sight::all)
      masked.logical_or_(ahead.defined() ? -distance > ahead.narrow(0, span.query_begin, span.queries).unsqueeze(1)
                                         : distance < 0);
    const Tensor all = queries(qkv.q).matmul(keys(qkv.k).mT()).div_(rule.divisor_for(qkv.q.size(2)));
    if (rule.softcap != 0) all.div_(rule.softcap).tanh_().mul_(rule.softcap);
    return all.masked_fill_(masked, -INFINITY);
  }
};

std::vector<PortableBlock> portable_blocks(const Qkv& qkv, const AttentionMask& mask) {
  std::vector<PortableBlock> blocks;
  for (const AttentionSpan& span : mask.spans) {
    for (int64_t done = 0; done < span.queries; done += kPortableQueries) {
      const int64_t queries = std::min(kPortableQueries, span.queries - done);
      const int64_t earlier = span.keys - span.queries + done;
      const int64_t skipped = mask.scores.window > 0 ? std::max<int64_t>(0, earlier - mask.scores.window + 1) : 0;
      const int64_t end = mask.is_causal() && !mask.ahead.defined() ? earlier + queries : span.keys;
      blocks.push_back({{span.query_begin + done, queries, span.key_begin + skipped, end - skipped},
                        mask.scores,
                        qkv.k.size(1),
                        earlier - skipped,
                        mask.ahead});
    }
  }
  return blocks;
}

Qkv upcast_qkv(const Qkv& qkv) {
  return {upcast(qkv.q), upcast(qkv.k), upcast(qkv.v)};
}

// The widest block holds several copies of its scores, its mask in int64, and keys and values repeated for each query
// head. 16-bit q, k and v are upcast whole, and backward also accumulates the gradients of k and v in fp32.
void count_attention_temporaries(Context& context, const Qkv& qkv, const AttentionMask& mask, bool is_backward) {
  const int64_t queries = std::min(kPortableQueries, mask.longest(&AttentionSpan::queries));
  const int64_t longest = mask.longest(&AttentionSpan::keys);
  const int64_t keys =
      mask.scores.window > 0 && !mask.ahead.defined() ? std::min(longest, mask.scores.window + queries) : longest;
  const int64_t copies = is_backward ? 5 : 3;
  const int64_t of_block = keys * (qkv.q.size(1) * (copies * queries + 2 * qkv.q.size(2)) + 3 * queries);
  const int64_t upcast_elements = qkv.q.scalar_type() == at::kFloat ? 0 : qkv.q.numel() + 2 * qkv.k.numel();
  context.count_workspace(size_of(DType::f32) * (of_block + upcast_elements + (is_backward ? 2 * qkv.k.numel() : 0)));
}

AttentionOutput portable_attention(Context& context, const Qkv& inputs, const AttentionMask& mask) {
  AttentionOutput attended = empty_attended(context, inputs);
  count_attention_temporaries(context, inputs, mask, false);
  if (context.dry()) return attended;
  const Qkv qkv = upcast_qkv(inputs);
  for (const PortableBlock& block : portable_blocks(qkv, mask)) {
    const Tensor scores = block.scores(qkv);
    block.queries(attended.log_sum_exps).copy_(scores.logsumexp(-1));
    block.queries(attended.out).copy_(scores.softmax(-1).matmul(block.keys(qkv.v)));
  }
  return attended;
}

void portable_attention_backward(Context& context, const Qkv& inputs, const AttentionMask& mask,
                                 const AttentionOutput& attended, const Tensor& out_gradient, const Qkv& gradients) {
  count_attention_temporaries(context, inputs, mask, true);
  if (context.dry()) return;
  const Qkv qkv = upcast_qkv(inputs);
  const Tensor key_sums = qkv.k.new_zeros(qkv.k.sizes());
  const Tensor value_sums = qkv.v.new_zeros(qkv.v.sizes());
  for (const PortableBlock& block : portable_blocks(qkv, mask)) {
    const Tensor weights = inputs.sinks.defined()
                               ? block.scores(qkv).sub_(block.queries(attended.log_sum_exps).unsqueeze(-1)).exp_()
                               : block.scores(qkv).softmax(-1);
    const Tensor incoming = upcast(block.queries(out_gradient));
    const Tensor weight_gradients = incoming.matmul(block.keys(qkv.v).mT());
    const Tensor means = (weights * weight_gradients).sum(-1, true);
    const Tensor score_gradients = weights * (weight_gradients - means) / mask.scores.divisor_for(qkv.q.size(2));
    // The clamp turns a masked score, which is -inf, into one whose derivative is 0.
    if (const double cap = mask.scores.softcap; cap != 0)
      score_gradients.mul_(block.scores(qkv).div_(cap).clamp_min_(-1).square_().neg_().add_(1));
    block.queries(gradients.q).copy_(score_gradients.matmul(block.keys(qkv.k)));
    block.keys(key_sums).add_(score_gradients.mT().matmul(block.queries(qkv.q)).sum(1, true));
    block.keys(value_sums).add_(weights.mT().matmul(incoming).sum(1, true));
  }
  gradients.k.copy_(key_sums);
  gradients.v.copy_(value_sums);
}

}  // namespace

const AttentionKernel kPortableAttention{[](const Qkv&, const AttentionMask&) { return true; }, portable_attention,
                                         portable_attention_backward};

}  // namespace braid::ops
