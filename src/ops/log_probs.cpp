#include "ops/log_probs.h"

#include <ATen/TensorOperators.h>

#include "ops/kernel_views.h"

namespace braid::ops {

LogProbs log_probs(Context& context, const Tensor& logits, const Tensor& targets) {
  LogProbs out{context.empty({logits.size(0)}), context.empty({logits.size(0)})};
  if (context.dry()) return out;
  if (auto* fused = context.forms().log_probs) {
    fused(rows(logits), targets.const_data_ptr<int64_t>(), floats(out.log_sums), floats(out.of_targets));
  } else {
    out.log_sums.copy_(wide(logits).logsumexp(1));
    out.of_targets.copy_(logits.gather(1, targets.unsqueeze(1)).squeeze(1) - out.log_sums);
  }
  return out;
}

void log_probs_backward(Context& context, const Tensor& logits, const Tensor& targets, const Tensor& log_sums,
                        const Tensor& coefficients) {
  if (context.dry()) return;
  if (auto* fused = context.forms().log_probs_backward) {
    fused(rows(logits), targets.const_data_ptr<int64_t>(), floats(log_sums), floats(coefficients));
  } else {
    const Tensor gradient = wide(logits).sub_(log_sums.unsqueeze(1)).exp_().mul_(-coefficients.unsqueeze(1));
    logits.copy_(gradient.scatter_add_(1, targets.unsqueeze(1), coefficients.unsqueeze(1)));
  }
}

}  // namespace braid::ops
