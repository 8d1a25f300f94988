#include "model/layers/moe.h"

#include "backend/ops/rows.h"
#include "model/layers/expert_parallel.h"

namespace braid::nn {

Tensor Moe::forward(const Pass& pass, const Tensor& x) const {
  const RoutedTokens tokens = router.forward(pass, x);
  Tensor y = ranks() > 1 ? experts_over_ranks(pass, experts, ranks(), tokens)
                         : experts.forward(pass, tokens, tokens.choices.numel());
  if (!shared) return y;
  const Tensor shared_output = shared->forward(pass, x);
  if (!pass.only_saves) ops::add(pass.context, y, shared_output);
  return y;
}

Tensor Moe::backward(const Pass& pass, const Tensor& gradient) const {
  const Tensor shared_gradient = shared ? shared->backward(pass, gradient) : Tensor();
  const RoutedGradients routed =
      ranks() > 1 ? experts_over_ranks_backward(pass, experts, gradient) : experts.backward(pass, gradient);
  if (shared) ops::add(pass.context, routed.x, shared_gradient);
  ops::add(pass.context, routed.x, router.backward(pass, routed.routing_weights));
  return routed.x;
}

}  // namespace braid::nn
