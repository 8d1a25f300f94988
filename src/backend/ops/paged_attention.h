#pragma once

#include "backend/ops/attention.h"

namespace braid::ops {

// One layer's keys and values, each [slots, heads, size]. A token's slot is kPageTokens times its page, plus its place
// in that. A slot that was never written may hold anything.
struct KeyValueCache {
  Tensor k;
  Tensor v;
};

void store_in_cache(Context& context, const KeyValueCache& cache, const Tensor& slots, const Tensor& k,
                    const Tensor& v);

// Each row of q is the last token of a sequence, at its `positions`, and attends to what its row of `pages` holds.
// Nothing on the host depends on those two, so the call can be recorded and replayed.
Tensor paged_attention(Context& context, const Tensor& q, const KeyValueCache& cache, const Tensor& pages,
                       const Tensor& positions, int64_t window);

}  // namespace braid::ops
