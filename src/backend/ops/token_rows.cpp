#include "backend/ops/token_rows.h"

#include <ATen/ops/amax.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/eq.h>

namespace braid::ops {

Tensor match_tokens(Context& context, const Tensor& tokens, std::span<const TokenRun> runs) {
  const int64_t rows = runs.back().first_row + runs.back().count;
  Tensor matches = context.activations({rows, tokens.size(0)});
  const Tensor ids = context.empty({rows}, at::kLong);
  Tensor equal = context.empty(matches.sizes(), at::kBool);
  if (context.dry()) return matches;
  // The ids are generated on the device, since a CUDA graph cannot replay an upload.
  for (const TokenRun& run : runs) {
    Tensor of_run = ids.narrow(0, run.first_row, run.count);
    at::arange_out(of_run, run.first_id, run.first_id + run.count, 1);
  }
  at::eq_out(equal, ids.unsqueeze(1), tokens.unsqueeze(0));
  return matches.copy_(equal);
}

void clear_matched(Context& context, const Tensor& x, const Tensor& matches) {
  Tensor matched = context.activations({matches.size(1)});
  if (context.dry()) return;
  at::amax_out(matched, matches, 0);
  x.mul_(matched.neg_().add_(1).unsqueeze(1));
}

}  // namespace braid::ops
