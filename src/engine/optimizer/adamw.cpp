#include "engine/optimizer/adamw.h"

#include <cmath>

namespace braid::engine {

void AdamW::update(ops::Context& context, const ShardSlice& slice, double norm) const {
  const ParamGroup& group = *slice.group;
  const auto narrow = [](double value) { return static_cast<float>(value); };
  kernels::AdamWStep step{
      .gradient_scale = narrow((max_norm > 0 ? std::min(1.0, max_norm / (norm + 1e-6)) : 1) / loss_scale),
      .one_minus_beta1 = narrow(1 - beta1),
      .beta2 = narrow(beta2),
      .one_minus_beta2 = narrow(1 - beta2),
      .step_size = narrow(learning_rate / (1 - std::pow(beta1, number))),
      .inverse_root_bias = narrow(1 / std::sqrt(1 - std::pow(beta2, number))),
      .epsilon = narrow(epsilon),
  };
  const uint64_t first_dither = dither.with(group.spec.name).bits(0) + group.shard * group.placement.shard_elements;
  // One launch for each run of tensors that decay alike.
  const std::vector<ShardPiece> pieces = group.pieces_within(slice.begin, slice.end);
  for (auto first = pieces.begin(); first != pieces.end();) {
    const bool decays = first->tensor->decays();
    const auto next = std::find_if(first + 1, pieces.end(), [&](const ShardPiece& piece) {
      return piece.tensor->decays() != decays || group.spec.of_experts;
    });
    const int64_t begin = first->offset - slice.begin;
    const int64_t end = (next == pieces.end() ? slice.end : next->offset) - slice.begin;
    step.keep = narrow(decays || decays_all ? 1 - learning_rate * weight_decay : 1);
    // Where an expert lies in its group depends on the layout, and where it lies in its tensor does not.
    step.dither = static_cast<uint32_t>(group.spec.of_experts ? dither.with(first->tensor->name).bits(0) + first->begin
                                                              : first_dither + first->offset);
    ops::adamw(context, step, slice.gradients.slice(0, begin, end), slice.state.slice(begin, end));
    first = next;
  }
}

}  // namespace braid::engine
