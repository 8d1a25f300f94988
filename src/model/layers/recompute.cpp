#include "model/layers/recompute.h"

#include <ranges>

namespace braid::nn {

Tensor Recompute::forward(const Pass& pass, const Tensor& x) const {
  SavedTensors nothing(false);
  std::vector<Tensor> costly;
  Pass first = pass.with_saved(nothing);
  first.recorded = &costly;
  Tensor y = inner_.forward(first, x);
  for (const Tensor& result : costly | std::views::reverse) pass.saved.push(result);
  pass.saved.push(x);
  return y;
}

Tensor Recompute::backward(const Pass& pass, const Tensor& gradient) const {
  SavedTensors rebuilt(true);
  Pass again = pass.with_saved(rebuilt);
  again.replayed = &pass.saved;
  inner_.forward(again.with_only_saving(true), pass.saved.pop());
  return inner_.backward(again, gradient);
}

}  // namespace braid::nn
