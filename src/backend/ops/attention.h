#pragma once

#include "backend/device/context.h"
#include "backend/kernels/views.h"

namespace braid::ops {

using kernels::AttentionSpan;

// Each tensor is [tokens, heads, head size]. A group of query heads shares each head of k and v.
struct Qkv {
  Tensor q;
  Tensor k;
  Tensor v;
  // If defined, an fp32 logit for each query head, which joins its softmax and has no value. Backward adds to its
  // gradient, if that is defined.
  Tensor sinks{};
};

// Attention does not cross spans.
struct AttentionMask {
  std::span<const AttentionSpan> spans;
  AttentionScores scores{};
  bool is_prefill = false;  // true for a prompt in generation, where a request is waiting for it
  Tensor ahead{};           // if defined, how many keys after its own each query sees, within its span

  bool is_causal() const { return scores.sight != Sight::all; }
  int64_t longest(int64_t AttentionSpan::* count) const;
  bool hides_early_keys() const { return scores.window > 0 && scores.window < longest(&AttentionSpan::keys); }
};

struct AttentionOutput {
  Tensor out;           // shaped as q
  Tensor log_sum_exps;  // in the layout of the kernel that computed them
};

AttentionOutput attention(Context& context, const Qkv& qkv, const AttentionMask& mask);

// Overwrites `gradients`. Each key must belong to exactly one span.
void attention_backward(Context& context, const Qkv& qkv, const AttentionMask& mask, const AttentionOutput& attended,
                        const Tensor& out_gradient, const Qkv& gradients);

}  // namespace braid::ops
