#include "model/layers/recompute.h"

#include <ranges>

namespace braid::nn {

Tensor Recompute::forward(const Pass& pass, const Tensor& x) const {
  SavedTensors discarded(false);
  std::vector<Tensor> recorded_results;
  Pass first_pass = pass.with_saved(discarded);
  first_pass.recorded = &recorded_results;
  Tensor y = inner_.forward(first_pass, x);
  for (const Tensor& result : recorded_results | std::views::reverse) pass.saved.push(result);
  pass.saved.push(x);
  return y;
}

Tensor Recompute::backward(const Pass& pass, const Tensor& gradient) const {
  SavedTensors rebuilt(true);
  Pass second_pass = pass.with_saved(rebuilt);
  second_pass.replayed = &pass.saved;
  inner_.forward(second_pass.with_only_saving(true), pass.saved.pop());
  return inner_.backward(second_pass, gradient);
}

}  // namespace braid::nn
