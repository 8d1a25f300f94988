#pragma once

#include "backend/device/context.h"
#include "backend/kernels/views.h"

namespace braid::ops {

using kernels::AttentionSpan;

// Each is [tokens, heads, size]. A group of query heads shares each head of k and v.
struct Qkv {
  Tensor q;
  Tensor k;
  Tensor v;
};

// Causal within each span, and nothing across them.
struct AttentionMask {
  std::span<const AttentionSpan> spans;
  int64_t window = 0;       // how many keys a query sees, its own included; 0 for all
  bool is_prefill = false;  // a prompt's, in generation, where a request waits for it

  int64_t longest(int64_t AttentionSpan::* count) const;
  bool hides_early_keys() const { return window > 0 && window < longest(&AttentionSpan::keys); }
};

struct Attended {
  Tensor out;           // shaped as q
  Tensor log_sum_exps;  // laid out as the form that made them wants
};

Attended attention(Context& context, const Qkv& qkv, const AttentionMask& mask);

// Overwrites `gradients`. Each key must belong to exactly one span.
void attention_backward(Context& context, const Qkv& qkv, const AttentionMask& mask, const Attended& attended,
                        const Tensor& out_gradient, const Qkv& gradients);

}  // namespace braid::ops
