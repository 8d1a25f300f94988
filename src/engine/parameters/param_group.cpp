#include "engine/parameters/param_group.h"

#include "backend/ops/rows.h"

namespace braid::engine {

ShardPiece piece_of(const TensorSpec& tensor, const Placement& placement, int slice, int shard, int64_t begin,
                    int64_t end) {
  const int64_t shift = shard * placement.shard_elements - tensor.offset;
  const auto within = [&](int64_t at) { return std::clamp<int64_t>(at + shift, 0, tensor.slice_elements()); };
  const int64_t first = slice * tensor.slice_elements();
  return {.tensor = &tensor,
          .begin = first + within(begin),
          .end = first + within(end),
          .offset = std::clamp(within(begin) - shift, begin, end)};
}

void OffloadedMoment::write(int64_t begin, const Tensor& exact) const {
  const int64_t end = begin + exact.numel();
  const Tensor new_values = values.blank(begin, end);
  const Tensor new_absmax = absmax ? absmax.blank(begin, end) : Tensor();
  ops::Moment(kind, type, new_values, new_absmax).write(exact);
  values.write(begin, new_values);
  if (absmax) absmax.write(begin, new_absmax);
}

std::vector<ShardPiece> ParamGroup::pieces(int part, int parts) const {
  const int64_t size = placement.shard_elements;
  return pieces_within(size * part / parts, size * (part + 1) / parts);
}

std::vector<ShardPiece> ParamGroup::pieces_within(int64_t begin, int64_t end) const {
  std::vector<ShardPiece> found;
  for (const TensorSpec& tensor : spec.tensors) {
    const ShardPiece piece = piece_of(tensor, placement, slice, shard, begin, end);
    if (piece.begin < piece.end) found.push_back(piece);
  }
  return found;
}

Tensor ParamGroup::new_whole_gradients(ops::Context& context) const {
  Tensor whole = context.empty({placement.whole_elements()}, gradients.type());
  int64_t gap = 0;
  for (const TensorSpec& tensor : spec.tensors) {
    if (gap < tensor.offset) ops::clear(context, whole.slice(0, gap, tensor.offset));
    gap = tensor.offset + tensor.slice_elements();
  }
  ops::clear(context, whole.slice(0, gap));
  return whole;
}

Tensor new_layer_weights(ops::Context& context, const GroupSpec& group, int64_t elements) {
  if (group.quant_type != QuantType::none)
    return context.empty({quantized_bytes(group.quant_type, elements)}, at::kByte);
  return context.empty({elements}, ops::scalar_type(layer_type(group, context.precision())));
}

}  // namespace braid::engine
