#include "nn/head.h"

#include "core/arithmetic.h"
#include "ops/log_probs.h"
#include "ops/rows.h"

namespace braid {
namespace {

// Each tile reads the whole matrix twice and rewrites its gradient, so a tile should be as tall as is affordable.
constexpr int64_t kTileLogitsOnCpu = 24 << 20;
constexpr int64_t kTileLogitsElsewhere = 640 << 20;

}  // namespace

// The peak of a step is here, so fewer rows get a smaller tile. It never shrinks as they grow: the largest micro-batch
// must be the one that needs most.
int64_t Head::tile_rows(const Pass& pass, int64_t scored) const {
  const int64_t tallest =
      ceil_div(pass.context.device().is_cpu() ? kTileLogitsOnCpu : kTileLogitsElsewhere, projection.outputs);
  return std::clamp(ceil_div(scored, 2), ceil_div(tallest, 2), tallest);
}

Tensor Head::forward(const Pass& pass, const Tensor& x) const {
  const Tensor hidden = norm.forward(pass, ops::gather_rows(pass.context, x, pass.batch.scored_rows));
  if (pass.decode != nullptr) return projection.forward(pass, hidden);
  if (pass.objective != nullptr) {
    pass.stash.push(hidden);
    return {};
  }
  const int64_t scored = hidden.size(0);
  const int64_t height = tile_rows(pass, scored);
  Tensor log_probs = pass.context.empty({scored});
  for (int64_t begin = 0; begin < scored; begin += height) {
    const auto tile = [&](const Tensor& rows) { return rows.slice(0, begin, begin + height); };
    const Tensor logits = projection.forward(pass, tile(hidden));
    ops::copy(pass.context, ops::log_probs(pass.context, logits, tile(pass.batch.targets)).of_targets, tile(log_probs));
  }
  return log_probs;
}

Tensor Head::backward(const Pass& pass, const Tensor& /*gradient*/) const {
  const Tensor hidden = pass.stash.pop();
  const Tensor hidden_gradient = pass.context.activations(hidden.sizes());
  const int64_t scored = hidden.size(0);
  const int64_t height = tile_rows(pass, scored);
  // With no rows there is still one empty tile, whose first write clears the projection's gradient.
  for (int64_t begin = 0; begin == 0 || begin < scored; begin += height) {
    const auto tile = [&](const Tensor& rows) { return rows.slice(0, begin, begin + height); };
    Pass tile_pass = pass;
    if (pass.row_keys.defined()) tile_pass.row_keys = tile(pass.batch.scored_row_keys);
    const Tensor targets = tile(pass.batch.targets);
    const Tensor logits = projection.forward(tile_pass, tile(hidden));
    const ops::LogProbs scores = ops::log_probs(pass.context, logits, targets);
    const Tensor coefficients = pass.objective->coefficients(pass.context, scores.of_targets);
    ops::log_probs_backward(pass.context, logits, targets, scores.log_sums, coefficients);
    ops::copy(pass.context, projection.backward(tile_pass, logits), tile(hidden_gradient));
  }
  Tensor x_gradient = pass.context.activations({pass.batch.rows, hidden.size(1)});
  ops::scatter_rows(pass.context, norm.backward(pass, hidden_gradient), pass.batch.scored_rows, {x_gradient});
  return x_gradient;
}

}  // namespace braid
