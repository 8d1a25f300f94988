#include "nn/recompute.h"

#include <ranges>

namespace braid {

Tensor Recompute::forward(const Pass& pass, const Tensor& x) const {
  Stash nothing(false);
  std::vector<Tensor> costly;
  Tensor y = inner_.forward(
      {pass.context, pass.batch, pass.params, nothing, pass.objective, nullptr, pass.row_keys, &costly}, x);
  for (const Tensor& result : costly | std::views::reverse) pass.stash.push(result);
  pass.stash.push(x);
  return y;
}

Tensor Recompute::backward(const Pass& pass, const Tensor& gradient) const {
  Stash rebuilt(true);
  Pass again{pass.context, pass.batch, pass.params, rebuilt, pass.objective, nullptr, pass.row_keys};
  again.replayed = &pass.stash;
  inner_.forward(again.with_only_stashes(true), pass.stash.pop());
  return inner_.backward(again, gradient);
}

}  // namespace braid
