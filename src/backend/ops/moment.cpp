#include "backend/ops/moment.h"

#include <ATen/ops/scalar_tensor.h>

#include "backend/ops/dither.h"
#include "backend/ops/kernel_views.h"

namespace braid::ops {

Moment::Moment(Context& context, Kind kind, MomentType type, int64_t elements)
    : Moment(kind, type, context.zeros({elements}, value_type(kind, type)),
             type == MomentType::int8 ? context.zeros({elements / kQuantBlock}) : Tensor()) {}

at::ScalarType Moment::value_type(Kind kind, MomentType type) {
  if (type == MomentType::int8) return kind == first ? at::kChar : at::kByte;
  return type == MomentType::f32 ? at::kFloat : at::kBFloat16;
}

kernels::Moment Moment::view() const {
  return {values_.data_ptr(), floats(absmax_)};
}

Moment Moment::slice(int64_t begin, int64_t end) const {
  Moment part = *this;
  part.values_ = values_.slice(0, begin, end);
  if (!absmax_.defined()) return part;
  expect(begin % kQuantBlock == 0 && end % kQuantBlock == 0, "8-bit moments are cut between blocks");
  part.absmax_ = absmax_.slice(0, begin / kQuantBlock, end / kQuantBlock);
  return part;
}

// Divides by a tensor: for a scalar, ATen multiplies by the reciprocal, and the top code would not give exactly 1.
Tensor Moment::fraction_of(const Tensor& codes) const {
  Tensor fraction = codes / at::scalar_tensor(code().max_code, codes.options());
  for (int i = 0; i < code().roots; ++i) fraction = fraction.square();
  return fraction;
}

Tensor Moment::decoded() const {
  if (!absmax_.defined()) return upcast(values_);
  const Tensor codes = upcast(values_).view({-1, kQuantBlock});
  return (fraction_of(codes) * absmax_.unsqueeze(1)).copysign(codes).view(-1);
}

void Moment::write(const Tensor& values, const Tensor& random_bits) const {
  if (!absmax_.defined()) {
    const bool is_stochastic = type_ == MomentType::bf16 && random_bits.defined();
    values_.copy_(is_stochastic ? round_stochastically(random_bits, values, DType::bf16) : values);
    return;
  }
  const Tensor blocks = values.to(values_.device()).view({-1, kQuantBlock});
  absmax_.copy_(blocks.abs().amax(1).clamp_min(kernels::kMinAbsmax));
  const Tensor fraction = (blocks.abs() / absmax_.unsqueeze(1)).view(-1);
  Tensor root = fraction;
  for (int i = 0; i < code().roots; ++i) root = root.sqrt();
  const Tensor below = (root * code().max_code).floor().clamp_max(code().max_code - 1);
  const Tensor lower = fraction_of(below);
  const Tensor gap = fraction_of(below + 1) - lower;
  const Tensor threshold =
      lower + (random_bits.defined() ? upcast(top_bits(random_bits, 23)) * 0x1p-23 * gap : gap / 2);
  const Tensor codes = (below + (fraction > threshold)).masked_fill(fraction >= 1, code().max_code);
  values_.copy_(kind_ == first ? codes.copysign(blocks.view(-1)) : codes.maximum(upcast(blocks.view(-1) > 0)));
}

}  // namespace braid::ops
