#include "engine/optimizer/adamw.h"

#include <cmath>

namespace braid::engine {

void AdamW::update(ops::Context& context, const ShardSlice& slice, double norm) const {
  const ParamGroup& group = *slice.group;
  const auto to_float = [](double value) { return static_cast<float>(value); };
  kernels::AdamWStep step{
      .gradient_scale = to_float((max_norm > 0 ? std::min(1.0, max_norm / (norm + 1e-6)) : 1) / loss_scale),
      .one_minus_beta1 = to_float(1 - beta1),
      .beta2 = to_float(beta2),
      .one_minus_beta2 = to_float(1 - beta2),
      .step_size = to_float(learning_rate / (1 - std::pow(beta1, number))),
      .inverse_root_bias = to_float(1 / std::sqrt(1 - std::pow(beta2, number))),
      .epsilon = to_float(epsilon),
  };
  const uint64_t first_dither = dither.with(group.spec.name).bits(0) + group.shard * group.placement.shard_elements;
  // One kernel launch covers each run of consecutive tensors with the same weight decay.
  const std::vector<ShardPiece> pieces = group.pieces_within(slice.begin, slice.end);
  for (auto first = pieces.begin(); first != pieces.end();) {
    const bool decays = first->tensor->has_weight_decay();
    const auto next = std::find_if(first + 1, pieces.end(), [&](const ShardPiece& piece) {
      return piece.tensor->has_weight_decay() != decays || group.spec.of_experts;
    });
    const int64_t begin = first->offset - slice.begin;
    const int64_t end = (next == pieces.end() ? slice.end : next->offset) - slice.begin;
    step.keep = to_float(decays || decays_all ? 1 - learning_rate * weight_decay : 1);
    // An expert's offset in its group depends on the parallel layout, so its rounding is keyed by its offset in its
    // tensor.
    step.dither = static_cast<uint32_t>(group.spec.of_experts ? dither.with(first->tensor->name).bits(0) + first->begin
                                                              : first_dither + first->offset);
    ops::adamw(context, step, slice.gradients.slice(0, begin, end), slice.state.slice(begin, end));
    first = next;
  }
}

}  // namespace braid::engine
