#include "ops/aten_private.h"

#include <ATen/ops/_efficient_attention_backward.h>
#include <ATen/ops/_efficient_attention_forward.h>
#include <ATen/ops/_flash_attention_backward.h>
#include <ATen/ops/_flash_attention_forward.h>
#include <ATen/ops/_scaled_mm.h>
#include <ATen/ops/empty.h>

#include "core/arithmetic.h"
#include "ops/attention_forms.h"
#include "ops/rows.h"

// These kernels allocate for themselves. The arena adopts their results, and is told what they hold meanwhile.
namespace braid::ops {
namespace {

struct SpanStarts {
  SpanStarts(Context& context, const AttentionMask& mask)
      : most_queries(mask.longest(&AttentionSpan::queries)), most_keys(mask.longest(&AttentionSpan::keys)) {
    const int64_t count = std::ssize(mask.spans) + 1;
    std::vector<int32_t> starts(2 * count);
    for (int64_t i = 1; const AttentionSpan& span : mask.spans) {
      starts[i] = static_cast<int32_t>(span.query_begin + span.queries);
      starts[count + i++] = static_cast<int32_t>(span.key_begin + span.keys);
    }
    const Tensor both = context.upload(starts);
    queries = both.slice(0, 0, count);
    keys = both.slice(0, count);
  }

  Tensor queries;
  Tensor keys;
  int64_t most_queries;
  int64_t most_keys;
};

// There is no dropout inside attention, so this is never read.
Tensor no_seed(c10::Device device) {
  return at::empty({2}, at::TensorOptions(at::kLong).device(device));
}

// The three gradients, with a KV head's repeated for its group, and the queries' summed in fp32.
int64_t backward_bytes(const Qkv& qkv) {
  const int64_t row = qkv.q.size(1) * qkv.q.size(2);
  return row * (qkv.q.size(0) * 4 + (qkv.q.size(0) + 3 * qkv.k.size(0)) * qkv.q.element_size());
}

// Above 192, backward needs more shared memory than most cards have.
bool suits_flash(const Qkv& qkv, const AttentionMask& mask) {
  return suits_gpu_kernels(qkv, mask) && qkv.q.size(2) <= 192;
}

// How many keys before its own a query sees.
std::optional<int64_t> flash_window(const AttentionMask& mask) {
  return mask.hides_early_keys() ? std::optional(mask.window - 1) : std::nullopt;
}

Attended flash_forward(Context& context, const Qkv& qkv, const AttentionMask& mask) {
  const SpanStarts starts(context, mask);
  if (context.dry()) return empty_attended(context, qkv);
  const auto results =
      at::_flash_attention_forward(qkv.q, qkv.k, qkv.v, starts.queries, starts.keys, starts.most_queries,
                                   starts.most_keys, 0, true, false, std::nullopt, flash_window(mask), 0);
  return {context.adopt(std::get<0>(results).contiguous()), context.adopt(std::get<1>(results))};
}

void flash_backward(Context& context, const Qkv& qkv, const AttentionMask& mask, const Attended& attended,
                    const Tensor& out_gradient, const Qkv& gradients) {
  const SpanStarts starts(context, mask);
  context.count_workspace(backward_bytes(qkv));
  if (context.dry()) return;
  const Tensor seed = no_seed(context.device());
  const auto [q, k, v] = at::_flash_attention_backward(
      out_gradient, qkv.q, qkv.k, qkv.v, attended.out, attended.log_sums, starts.queries, starts.keys,
      starts.most_queries, starts.most_keys, 0, true, seed, seed, std::nullopt, flash_window(mask), 0);
  gradients.q.copy_(q);
  gradients.k.copy_(k);
  gradients.v.copy_(v);
}

constexpr int64_t kCausalFromBottomRight = 2;

// The memory-efficient kernel takes a batch of one, and knows no groups.
Qkv ungrouped(Context& context, const Qkv& qkv) {
  const auto repeated = [&](const Tensor& x) {
    if (x.size(1) == qkv.q.size(1)) return x.unsqueeze(0);
    const Tensor all = context.activations({x.size(0), x.size(1), qkv.q.size(1) / x.size(1), x.size(2)});
    copy(context, x.unsqueeze(2), all);
    return all.flatten(1, 2).unsqueeze(0);
  };
  return {qkv.q.unsqueeze(0), repeated(qkv.k), repeated(qkv.v)};
}

std::optional<int64_t> efficient_window(const AttentionMask& mask) {
  return mask.hides_early_keys() ? std::optional(mask.window) : std::nullopt;
}

Attended efficient_forward(Context& context, const Qkv& grouped, const AttentionMask& mask) {
  const SpanStarts starts(context, mask);
  const Qkv qkv = ungrouped(context, grouped);
  if (context.dry()) {
    return {context.activations(grouped.q.sizes()),
            context.empty({std::ssize(mask.spans), grouped.q.size(1), round_up(starts.most_queries, 32)})};
  }
  const auto results = at::_efficient_attention_forward(
      qkv.q, qkv.k, qkv.v, std::nullopt, starts.queries, starts.keys, starts.most_queries, starts.most_keys, 0,
      kCausalFromBottomRight, true, std::nullopt, std::nullopt, efficient_window(mask));
  return {context.adopt(std::get<0>(results))[0], context.adopt(std::get<1>(results))};
}

void efficient_backward(Context& context, const Qkv& grouped, const AttentionMask& mask, const Attended& attended,
                        const Tensor& out_gradient, const Qkv& gradients) {
  const SpanStarts starts(context, mask);
  const Qkv qkv = ungrouped(context, grouped);
  context.count_workspace(backward_bytes(grouped));
  if (context.dry()) return;
  const Tensor seed = no_seed(c10::kCPU);
  const auto [q, k, v, bias] = at::_efficient_attention_backward(
      out_gradient.unsqueeze(0), qkv.q, qkv.k, qkv.v, std::nullopt, attended.out.unsqueeze(0), starts.queries,
      starts.keys, starts.most_queries, starts.most_keys, attended.log_sums, 0, seed, seed, kCausalFromBottomRight,
      false, std::nullopt, std::nullopt, efficient_window(mask));
  const auto summed = [&](const Tensor& x) { return x[0].unflatten(1, {grouped.k.size(1), -1}).sum(2); };
  gradients.q.copy_(q[0]);
  gradients.k.copy_(summed(k));
  gradients.v.copy_(summed(v));
}

}  // namespace

const AttentionForm kFlashAttention{suits_flash, flash_forward, flash_backward};
const AttentionForm kEfficientAttention{suits_gpu_kernels, efficient_forward, efficient_backward};

void multiply_coded(const CodedRows& a, const CodedRows& b, Tensor out) {
  at::_scaled_mm_out(out, a.codes, b.codes.t(), a.scales.unsqueeze(1), b.scales.unsqueeze(0), std::nullopt,
                     std::nullopt, at::kBFloat16);
}

}  // namespace braid::ops
