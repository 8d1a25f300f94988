#include "backend/ops/aten_private.h"

#include <ATen/Context.h>
#include <ATen/ops/_efficient_attention_backward.h>
#include <ATen/ops/_efficient_attention_forward.h>
#include <ATen/ops/_flash_attention_backward.h>
#include <ATen/ops/_flash_attention_forward.h>
#include <ATen/ops/_grouped_mm.h>
#include <ATen/ops/_int_mm.h>
#include <ATen/ops/_scaled_mm.h>
#include <ATen/ops/empty.h>

#include "backend/ops/attention_kernels.h"
#include "backend/ops/rows.h"
#include "base/arithmetic.h"

// These kernels allocate their own memory. The context adopts their results, and counts their temporaries as workspace.
namespace braid::ops {
namespace {

// The cumulative sequence lengths (cu_seqlens) of queries and keys, counted from the first span.
struct SpanStarts {
  SpanStarts(Context& context, const AttentionMask& mask)
      : max_queries(mask.longest(&AttentionSpan::queries)), max_keys(mask.longest(&AttentionSpan::keys)) {
    const int64_t count = std::ssize(mask.spans) + 1;
    std::vector<int32_t> starts(2 * count);
    for (int64_t i = 1; const AttentionSpan& span : mask.spans) {
      starts[i] = static_cast<int32_t>(span.query_begin + span.queries - mask.spans[0].query_begin);
      starts[count + i] = static_cast<int32_t>(span.key_begin + span.keys - mask.spans[0].key_begin);
      ++i;
    }
    const Tensor both = context.upload(starts);
    queries = both.slice(0, 0, count);
    keys = both.slice(0, count);
  }

  Tensor queries;
  Tensor keys;
  int64_t max_queries;
  int64_t max_keys;
};

// The size of the three gradients, with KV heads repeated per query head, and of `summed_rows` fp32 accumulator rows.
int64_t backward_bytes(const Qkv& qkv, int64_t summed_rows) {
  const int64_t row = qkv.q.size(1) * qkv.q.size(2);
  return row * (summed_rows * 4 + (qkv.q.size(0) + 3 * qkv.k.size(0)) * qkv.q.element_size());
}

// Between these head sizes, backward needs more shared memory than most GPUs have. At 256 it has smaller tiles.
bool suits_flash(const Qkv& qkv, const AttentionMask& mask) {
  return suits_gpu_kernels(qkv, mask) && (qkv.q.size(2) <= 192 || qkv.q.size(2) == 256);
}

// Flash attention's window counts only the keys before the query's own.
std::optional<int64_t> flash_window(const AttentionMask& mask) {
  return mask.hides_early_keys() ? std::optional(mask.scores.window - 1) : std::nullopt;
}

std::optional<int64_t> flash_right(const AttentionMask& mask) {
  return mask.is_causal() ? std::optional(0) : std::nullopt;
}

AttentionOutput flash_forward(Context& context, const Qkv& qkv, const AttentionMask& mask) {
  const SpanStarts starts(context, mask);
  if (context.dry()) return empty_attended(context, qkv);
  const auto results = at::_flash_attention_forward(qkv.q, qkv.k, qkv.v, starts.queries, starts.keys,
                                                    starts.max_queries, starts.max_keys, 0, mask.is_causal(), false,
                                                    mask.scores.scale, flash_window(mask), flash_right(mask));
  return {context.adopt(std::get<0>(results).contiguous()), context.adopt(std::get<1>(results))};
}

void flash_backward(Context& context, const Qkv& qkv, const AttentionMask& mask, const AttentionOutput& attended,
                    const Tensor& out_gradient, const Qkv& gradients) {
  const SpanStarts starts(context, mask);
  // In deterministic mode, the kernel keeps a copy of its accumulators for each multiprocessor that shares a head.
  constexpr int64_t kMaxMultiprocessors = 192;
  const int64_t spans = std::ssize(mask.spans);
  const int64_t copies =
      at::globalContext().deterministicAlgorithms() ? ceil_div(kMaxMultiprocessors, spans * qkv.q.size(1)) : 1;
  context.count_workspace(backward_bytes(qkv, copies * (qkv.q.size(0) + 128 * spans)));
  if (context.dry()) return;
  // The seed is never read, since there is no dropout.
  const Tensor seed = qkv.q.new_empty({2}, at::kUInt64);
  const auto [q, k, v] = at::_flash_attention_backward(out_gradient, qkv.q, qkv.k, qkv.v, attended.out,
                                                       attended.log_sum_exps, starts.queries, starts.keys,
                                                       starts.max_queries, starts.max_keys, 0, mask.is_causal(), seed,
                                                       seed, mask.scores.scale, flash_window(mask), flash_right(mask));
  gradients.q.copy_(q);
  gradients.k.copy_(k);
  gradients.v.copy_(v);
}

int64_t efficient_mask_type(const AttentionMask& mask) {
  constexpr int64_t kNone = 0;
  constexpr int64_t kCausalFromBottomRight = 2;
  return mask.is_causal() ? kCausalFromBottomRight : kNone;
}

// The memory-efficient backward places a sliding window as if no keys came before the first query.
bool suits_efficient(const Qkv& qkv, const AttentionMask& mask) {
  return suits_gpu_kernels(qkv, mask) && !(mask.hides_early_keys() && kernels::has_earlier_keys(mask.spans));
}

// Repeats each KV head for its query heads, since the memory-efficient kernel has no grouped-query attention.
Qkv repeat_kv_heads(Context& context, const Qkv& qkv) {
  const auto repeated = [&](const Tensor& x) {
    if (x.size(1) == qkv.q.size(1)) return x;
    const Tensor all = context.activations({x.size(0), x.size(1), qkv.q.size(1) / x.size(1), x.size(2)});
    copy(context, x.unsqueeze(2), all);
    return all.flatten(1, 2);
  };
  return {qkv.q, repeated(qkv.k), repeated(qkv.v)};
}

std::optional<int64_t> efficient_window(const AttentionMask& mask) {
  return mask.hides_early_keys() ? std::optional(mask.scores.window) : std::nullopt;
}

AttentionOutput efficient_forward(Context& context, const Qkv& grouped, const AttentionMask& mask) {
  const SpanStarts starts(context, mask);
  const Qkv qkv = repeat_kv_heads(context, grouped);
  if (context.dry()) {
    return {context.activations(grouped.q.sizes()),
            context.empty({std::ssize(mask.spans), grouped.q.size(1), round_up(starts.max_queries, 32)})};
  }
  const auto results = at::_efficient_attention_forward(qkv.q.unsqueeze(0), qkv.k.unsqueeze(0), qkv.v.unsqueeze(0),
                                                        std::nullopt, starts.queries, starts.keys, starts.max_queries,
                                                        starts.max_keys, 0, efficient_mask_type(mask), true,
                                                        mask.scores.scale, std::nullopt, efficient_window(mask));
  return {context.adopt(std::get<0>(results))[0], context.adopt(std::get<1>(results))};
}

// Returns how many spans from `first` on one backward call takes. Its workspace pads each span to the longest.
size_t spans_in_call(std::span<const AttentionSpan> spans, size_t first, int64_t max_rows) {
  int64_t count = 0;
  for (int64_t longest = 0; const AttentionSpan& span : spans.subspan(first)) {
    longest = std::max(longest, round_up(span.keys, 128));
    if (count > 0 && (count + 1) * longest > max_rows) break;
    ++count;
  }
  return count;
}

void efficient_backward(Context& context, const Qkv& grouped, const AttentionMask& mask,
                        const AttentionOutput& attended, const Tensor& out_gradient, const Qkv& gradients) {
  const int64_t max_rows = 2 * round_up(grouped.k.size(0), 128);
  const Qkv qkv = repeat_kv_heads(context, grouped);
  for (size_t first = 0, count = 0; first < mask.spans.size(); first += count) {
    count = spans_in_call(mask.spans, first, max_rows);
    const AttentionMask part{mask.spans.subspan(first, count), mask.scores};
    const SpanStarts starts(context, part);
    context.count_workspace(backward_bytes(grouped, max_rows));
    if (context.dry()) continue;
    const AttentionSpan& head = part.spans.front();
    const AttentionSpan& last = part.spans.back();
    const auto queries = [&](const Tensor& x) {
      return x.slice(0, head.query_begin, last.query_begin + last.queries).unsqueeze(0);
    };
    const auto keys = [&](const Tensor& x) {
      return x.slice(0, head.key_begin, last.key_begin + last.keys).unsqueeze(0);
    };
    const Tensor seed = at::empty({}, at::kLong);
    const auto [q, k, v, bias] = at::_efficient_attention_backward(
        queries(out_gradient), queries(qkv.q), keys(qkv.k), keys(qkv.v), std::nullopt, queries(attended.out),
        starts.queries, starts.keys, starts.max_queries, starts.max_keys, attended.log_sum_exps.narrow(0, first, count),
        0, seed, seed, efficient_mask_type(mask), false, mask.scores.scale, std::nullopt, efficient_window(part));
    const auto summed = [&](const Tensor& x) { return x.unflatten(2, {grouped.k.size(1), -1}).sum(3); };
    queries(gradients.q).copy_(q);
    keys(gradients.k).copy_(summed(k));
    keys(gradients.v).copy_(summed(v));
  }
}

// These are [heads, tokens].
Tensor flash_log_sum_exps(const Tensor& all, const AttentionSpan& span, int64_t /*index*/) {
  return all.narrow(1, span.query_begin, span.queries).t();
}

// These are [spans, heads, the most queries of a span, padded].
Tensor efficient_log_sum_exps(const Tensor& all, const AttentionSpan& span, int64_t index) {
  return all[index].narrow(1, 0, span.queries).t();
}

}  // namespace

const AttentionKernel kFlashAttention{suits_flash, flash_forward, flash_backward, flash_log_sum_exps};
const AttentionKernel kEfficientAttention{suits_efficient, efficient_forward, efficient_backward,
                                          efficient_log_sum_exps};

Tensor multiply_grouped(const Tensor& rows, const Tensor& matrices, const Tensor& ends) {
  Tensor product = at::_grouped_mm(rows, matrices, ends);
  if (matrices.dim() == 3) return product;
  // On a B200, the sum over a group with no rows is garbage.
  const Tensor sizes = ends.diff(1, 0, ends.new_zeros({1}));
  return product.masked_fill_(sizes.eq(0).view({-1, 1, 1}), 0);
}

void multiply_int8(const Tensor& a, const Tensor& b, Tensor sums) {
  at::_int_mm_out(sums, a, b.t());
}

void multiply_fp8(const QuantizedRows& a, const QuantizedRows& b, Tensor out) {
  at::_scaled_mm_out(out, a.codes, b.codes.t(), a.scales.unsqueeze(1), b.scales.unsqueeze(0), std::nullopt,
                     std::nullopt, at::kBFloat16);
}

}  // namespace braid::ops
