#include "model/layers/patch_layers.h"

#include <cmath>

#include "backend/ops/glu.h"
#include "backend/ops/matmul.h"
#include "backend/ops/rows.h"
#include "backend/ops/tower_ops.h"

namespace braid::nn {
namespace {

// Returns the place before or after an index, on a side of the table that is stretched to `count`, and its weight.
std::pair<int64_t, float> neighbour_of(int64_t index, int64_t count, int64_t side, bool is_after) {
  const float exact = static_cast<float>(index * (side - 1)) / static_cast<float>(std::max<int64_t>(count - 1, 1));
  const float before = std::floor(exact);
  return {std::min(static_cast<int64_t>(before) + (is_after ? 1 : 0), side - 1),
          is_after ? exact - before : 1 - (exact - before)};
}

Tensor weighted(const Pass& pass, const Tensor& rows, const std::vector<float>& weights) {
  return weights.empty() ? rows : ops::multiplied(pass.context, rows, pass.context.upload(weights).unsqueeze(1));
}

Tensor sum_of(const Pass& pass, const Tensor& overwritten, const Tensor& other) {
  ops::add(pass.context, overwritten, other);
  return overwritten;
}

}  // namespace

Tensor LayerNorm::forward(const Pass& pass, const Tensor& x) const {
  const ops::LayerNormOutput normed =
      ops::layer_norm(pass.context, x, {pass.params.weight(scale), pass.params.weight(bias), epsilon});
  pass.saved.push("inverse deviations", normed.inverse_deviations);
  pass.saved.push("means", normed.means);
  pass.saved.push("norm input", x);
  return normed.out;
}

Tensor LayerNorm::backward(const Pass& pass, const Tensor& gradient) const {
  const Tensor x = pass.saved.pop("norm input");
  const ops::LayerNormOutput normed{{}, pass.saved.pop("means"), pass.saved.pop("inverse deviations")};
  return ops::layer_norm_backward(pass.context, gradient, x,
                                  {pass.params.weight(scale), pass.params.weight(bias), epsilon}, normed,
                                  {pass.params.gradient(scale), pass.params.gradient(bias)});
}

Tensor Projection::forward(const Pass& pass, const Tensor& x) const {
  Tensor y = ops::matmul(pass.context, x, as_inputs_by_outputs(pass.params.weight(weight)));
  if (bias) ops::add(pass.context, y, pass.params.weight(bias));
  pass.saved.push("projected input", x);
  return y;
}

Tensor Projection::backward(const Pass& pass, const Tensor& gradient) const {
  const Tensor x = pass.saved.pop("projected input");
  if (const ops::Destination sums = pass.params.gradient(weight)) {
    ops::matmul(pass.context, (has_inputs_first ? x : gradient).t(), has_inputs_first ? gradient : x,
                {sums.tensor.flatten(1), sums.accumulate});
  }
  if (const ops::Destination sums = pass.params.gradient(bias)) ops::sum_rows(pass.context, gradient, sums);
  return ops::matmul(pass.context, gradient, as_inputs_by_outputs(pass.params.weight(weight)).t());
}

std::vector<LearntPositions::Term> LearntPositions::terms_of(const PatchGrid& grid) const {
  using enum model::PositionsStep::Kind;
  const auto side = static_cast<int64_t>(std::sqrt(table.shape[0]));
  const bool is_stretched = kind == interpolated && (grid.rows != side || grid.columns != side);
  std::vector<Term> terms(is_stretched ? 4 : table.shape.size() - 1);
  const std::vector<int64_t> buckets = kind == bucketed ? ops::buckets_along(side) : Shape();
  const int64_t places = table.shape[kind == axes_first ? 1 : 0];
  if (table.shape.size() == 3 && std::max(grid.rows, grid.columns) > places)
    throw InputError("an image is {} patches long, and the tower has places for {}", std::max(grid.rows, grid.columns),
                     places);
  for (const auto [row, column] : grid.places) {
    for (int64_t index = 0; Term& term : terms) {
      if (is_stretched) {
        const auto [y, y_weight] = neighbour_of(row, grid.rows, side, index / 2 == 1);
        const auto [x, x_weight] = neighbour_of(column, grid.columns, side, index % 2 == 1);
        term.rows.push_back(y * side + x);
        term.weights.push_back(y_weight * x_weight);
      } else if (kind == axes_first || kind == axes_second) {
        const int64_t place = index == 0 ? column : row;
        term.rows.push_back(kind == axes_first ? index * places + place : 2 * place + index);
      } else {
        term.rows.push_back(kind == bucketed ? buckets[row] * side + buckets[column] : row * side + column);
      }
      ++index;
    }
  }
  return terms;
}

Tensor LearntPositions::forward(const Pass& pass, const Tensor& x) const {
  Tensor y = ops::cloned(pass.context, x);
  const Tensor rows = pass.params.weight(table).flatten(0, -2);
  for (const Term& term : terms_of(*pass.patches))
    ops::add(pass.context, y,
             weighted(pass, ops::gather_rows(pass.context, rows, pass.context.upload(term.rows)), term.weights));
  return y;
}

Tensor LearntPositions::backward(const Pass& pass, const Tensor& gradient) const {
  if (!table.trainable) return gradient;
  const Tensor sums = pass.params.gradient_sums(pass.context, table).flatten(0, -2);
  for (const Term& term : terms_of(*pass.patches))
    ops::scatter_rows(pass.context, weighted(pass, gradient, term.weights), pass.context.upload(term.rows),
                      {sums, true});
  return gradient;
}

Tensor MergePatches::forward(const Pass& pass, const Tensor& x) const {
  const Tensor by_token = x.unflatten(0, {-1, pass.patches->of_each_token});
  if (!factor) return by_token.flatten(1);
  Tensor sums = ops::sum_heads(pass.context, by_token).squeeze(1);
  ops::scale(pass.context, sums, *factor);
  return sums;
}

Tensor MergePatches::backward(const Pass& pass, const Tensor& gradient) const {
  const int64_t count = pass.patches->of_each_token;
  if (!factor) return gradient.unflatten(1, {count, -1}).flatten(0, 1);
  Tensor spread = ops::cloned(pass.context, gradient.unsqueeze(1).expand({-1, count, -1})).flatten(0, 1);
  ops::scale(pass.context, spread, *factor);
  return spread;
}

Tensor ExactGelu::forward(const Pass& pass, const Tensor& x) const {
  pass.saved.push("gelu input", x);
  return ops::exact_gelu(pass.context, x);
}

Tensor ExactGelu::backward(const Pass& pass, const Tensor& gradient) const {
  return ops::exact_gelu_backward(pass.context, gradient, pass.saved.pop("gelu input"));
}

Tensor Clamp::forward(const Pass& pass, const Tensor& x) const {
  pass.saved.push("unclamped", x);
  return ops::clamp(pass.context, x, pass.params.weight(least), pass.params.weight(most));
}

Tensor Clamp::backward(const Pass& pass, const Tensor& gradient) const {
  return ops::clamp_backward(pass.context, gradient, pass.saved.pop("unclamped"), pass.params.weight(least),
                             pass.params.weight(most));
}

// The difference is taken in fp32, since both terms are large.
Tensor Standardise::forward(const Pass& pass, const Tensor& x) const {
  const Tensor centred = pass.context.empty(x.sizes());
  ops::copy(pass.context, x, centred);
  ops::add(pass.context, centred, pass.params.weight(bias), -1);
  return ops::converted(pass.context, backward(pass, centred), pass.context.precision());
}

Tensor Standardise::backward(const Pass& pass, const Tensor& gradient) const {
  return ops::multiplied(pass.context, gradient, pass.params.weight(scale));
}

Tensor PatchMlp::forward(const Pass& pass, const Tensor& x) const {
  const Tensor gates = gate ? gate->forward(pass, x) : Tensor();
  const Tensor ups = up->forward(pass, x);
  pass.saved.push("gates", gates);
  pass.saved.push("up projections", ups);
  return down->forward(pass, gate ? ops::gated_product(pass.context, Gate::gelu_tanh, gates, ups)
                                  : ops::glu(pass.context, Activation::ungated_gelu_tanh, ups));
}

Tensor PatchMlp::backward(const Pass& pass, const Tensor& gradient) const {
  const Tensor passed = down->backward(pass, gradient);
  const Tensor ups = pass.saved.pop("up projections");
  const Tensor gates = pass.saved.pop("gates");
  if (!gate) {
    ops::glu_backward(pass.context, Activation::ungated_gelu_tanh, passed, ups);
    return up->backward(pass, ups);
  }
  ops::gated_product_backward(pass.context, Gate::gelu_tanh, passed, gates, ups, gates, passed);
  const Tensor through_up = up->backward(pass, passed);
  return sum_of(pass, through_up, gate->backward(pass, gates));
}

Tensor AddsBranch::forward(const Pass& pass, const Tensor& x) const {
  return sum_of(pass, branch->forward(pass, x), x);
}

Tensor AddsBranch::backward(const Pass& pass, const Tensor& gradient) const {
  return sum_of(pass, branch->backward(pass, gradient), gradient);
}

Tensor SendsBranch::forward(const Pass& pass, const Tensor& x) const {
  pass.side->sent[name] = branch->forward(pass, x);
  return x;
}

Tensor SendsBranch::backward(const Pass& pass, const Tensor& gradient) const {
  return sum_of(pass, branch->backward(pass, pass.side->received.at(name)), gradient);
}

Tensor AddsReceived::forward(const Pass& pass, const Tensor& x) const {
  return pass.only_saves ? Tensor() : sum_of(pass, ops::cloned(pass.context, x), pass.side->received.at(name));
}

Tensor AddsReceived::backward(const Pass& pass, const Tensor& gradient) const {
  pass.side->sent[name] = gradient;
  return gradient;
}

}  // namespace braid::nn
