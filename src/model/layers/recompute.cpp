#include "model/layers/recompute.h"

#include <ranges>

namespace braid {

Tensor Recompute::forward(const Pass& pass, const Tensor& x) const {
  Stash nothing(false);
  std::vector<Tensor> costly;
  Pass first = pass.with_stash(nothing);
  first.recorded = &costly;
  Tensor y = inner_.forward(first, x);
  for (const Tensor& result : costly | std::views::reverse) pass.stash.push(result);
  pass.stash.push(x);
  return y;
}

Tensor Recompute::backward(const Pass& pass, const Tensor& gradient) const {
  Stash rebuilt(true);
  Pass again = pass.with_stash(rebuilt);
  again.replayed = &pass.stash;
  inner_.forward(again.with_only_stashes(true), pass.stash.pop());
  return inner_.backward(again, gradient);
}

}  // namespace braid
