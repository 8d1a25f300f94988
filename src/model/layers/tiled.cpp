#include "model/layers/tiled.h"

#include "backend/ops/rows.h"

namespace braid::nn {
namespace {

// Calls body(pass, tile) for each tile of hidden-size tokens. With no tokens there is still one empty tile, whose first
// writes zero the gradients.
void for_each_row_tile(const Pass& pass, SavedTensors& saved, const Tensor& x, const auto& body) {
  const int64_t height = x.size(1);
  for (int64_t begin = 0; begin == 0 || begin < x.size(0); begin += height) {
    const auto tile = [&](const Tensor& rows) { return rows.slice(0, begin, begin + height); };
    Pass tile_pass = pass.with_saved(saved);
    if (pass.row_keys.defined()) tile_pass.row_keys = tile(pass.row_keys);
    body(tile_pass, tile);
  }
}

}  // namespace

Tensor Tiled::forward(const Pass& pass, const Tensor& x) const {
  if (!pass.savings.tiled_mlp) return inner_->forward(pass, x);
  pass.saved.push("tiled input", x);
  if (pass.only_saves) return {};
  Tensor y = pass.context.activations(x.sizes());
  SavedTensors discarded = SavedTensors::discarding();
  for_each_row_tile(pass, discarded, x, [&](const Pass& tile_pass, const auto& tile) {
    ops::copy(pass.context, inner_->forward(tile_pass, tile(x)), tile(y));
  });
  return y;
}

Tensor Tiled::backward(const Pass& pass, const Tensor& gradient) const {
  if (!pass.savings.tiled_mlp) return inner_->backward(pass, gradient);
  const Tensor x = pass.saved.pop("tiled input");
  Tensor x_gradient = pass.context.activations(x.sizes());
  SavedTensors rebuilt;
  for_each_row_tile(pass, rebuilt, x, [&](const Pass& tile_pass, const auto& tile) {
    inner_->forward(tile_pass.with_only_saving(true), tile(x));
    ops::copy(pass.context, inner_->backward(tile_pass, tile(gradient)), tile(x_gradient));
    rebuilt.expect_all_used();
  });
  return x_gradient;
}

}  // namespace braid::nn
