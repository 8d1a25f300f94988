#include "backend/ops/log_probs.h"

#include <ATen/TensorOperators.h>

#include "backend/ops/kernel_views.h"
#include "base/arithmetic.h"

namespace braid::ops {
namespace {

Tensor columns_of(Context& context, const Tensor& targets, int64_t first) {
  if (first == 0) return targets;
  const Tensor columns = context.empty(targets.sizes(), at::kLong);
  return context.dry() ? columns : columns.copy_(targets).sub_(first);
}

// Returns each target's column clamped into range, and whether it was in range. Both are [rows, 1].
std::pair<Tensor, Tensor> nearest_columns(const Tensor& logits, const Tensor& columns) {
  const Tensor nearest = columns.clamp(0, logits.size(1) - 1);
  return {nearest.unsqueeze(1), (nearest == columns).unsqueeze(1)};
}

}  // namespace

LogProbs log_probs(Context& context, const Tensor& logits, const Tensor& targets, int64_t first) {
  LogProbs out{context.empty({logits.size(0)}), context.empty({logits.size(0)})};
  const Tensor columns = columns_of(context, targets, first);
  if (context.kernel_set().log_probs == nullptr) count_temporaries(context, logits, 1);
  if (context.dry()) return out;
  if (auto* fused = context.kernel_set().log_probs) {
    fused(rows(logits), columns.const_data_ptr<int64_t>(), floats(out.log_sum_exps), floats(out.of_targets));
  } else {
    const auto [nearest, is_target] = nearest_columns(logits, columns);
    out.log_sum_exps.copy_(upcast(logits).logsumexp(1));
    out.of_targets.copy_((logits.gather(1, nearest) - out.log_sum_exps.unsqueeze(1)).where(is_target, 0).squeeze(1));
  }
  return out;
}

// A token's probability is that of its vocabulary slice, times its probability within the slice.
LogProbs join_parts(Context& context, const LogProbs& parts, const Tensor& targets, int64_t width) {
  LogProbs out{context.empty(targets.sizes()), context.empty(targets.sizes())};
  if (context.dry()) return out;
  out.log_sum_exps.copy_(parts.log_sum_exps.logsumexp(0));
  const Tensor of_parts = parts.log_sum_exps.gather(0, targets.floor_divide(width).unsqueeze(0))[0] - out.log_sum_exps;
  out.of_targets.copy_(of_parts + parts.of_targets.sum(0));
  return out;
}

void softcap_logits(Context& context, const Tensor& logits, double cap) {
  if (!context.dry()) logits.div_(cap).tanh_().mul_(cap);
}

void log_probs_backward(Context& context, const Tensor& logits, const Tensor& targets, const Tensor& log_sum_exps,
                        const Tensor& log_prob_gradients, int64_t first, double softcap) {
  const Tensor columns = columns_of(context, targets, first);
  if (context.kernel_set().log_probs_backward == nullptr) count_temporaries(context, logits, softcap != 0 ? 1 : 0);
  if (context.dry()) return;
  if (auto* fused = context.kernel_set().log_probs_backward) {
    fused(rows(logits), columns.const_data_ptr<int64_t>(), floats(log_sum_exps), floats(log_prob_gradients),
          static_cast<float>(softcap));
  } else {
    const auto [nearest, is_target] = nearest_columns(logits, columns);
    const Tensor derivative =
        softcap != 0 ? logits.to(at::kFloat, false, true).div_(softcap).square_().neg_().add_(1) : Tensor();
    const Tensor gradient =
        upcast(logits).sub_(log_sum_exps.unsqueeze(1)).exp_().mul_(-log_prob_gradients.unsqueeze(1));
    gradient.scatter_add_(1, nearest, log_prob_gradients.unsqueeze(1) * is_target);
    if (derivative.defined()) gradient.mul_(derivative);
    logits.copy_(gradient);
  }
}

Tensor filter_gradient(Context& context, const Tensor& gradient, const Tensor& log_prob_gradients) {
  Tensor kept = context.empty({gradient.size(1)}, at::kLong);
  // Handles this many rows at a time, to bound the temporaries.
  const int64_t height = std::max<int64_t>(1, (context.device().is_cpu() ? 1 << 19 : 1 << 26) / gradient.size(1));
  context.count_workspace(std::min(height, gradient.size(0)) * gradient.size(1) * 9);
  if (context.dry()) return kept;
  constexpr int64_t kTileWidth = 128;
  const Tensor padded = gradient.new_ones({round_up(kept.numel(), kTileWidth)}, at::kBool);
  const Tensor negligible = padded.narrow(0, 0, kept.numel());
  for (int64_t begin = 0; begin < gradient.size(0); begin += height) {
    const Tensor thresholds = log_prob_gradients.slice(0, begin, begin + height).abs().unsqueeze(1) * 0x1p-12;
    negligible.logical_and_((gradient.slice(0, begin, begin + height).abs() <= thresholds).all(0));
  }
  const Tensor tiles = padded.view({-1, kTileWidth});
  tiles.logical_and_(tiles.all(1, true));
  gradient.masked_fill_(negligible, 0);
  const Tensor columns = negligible.logical_not().nonzero().view(-1);
  return kept.narrow(0, 0, columns.numel()).copy_(columns);
}

}  // namespace braid::ops
