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

// Divided by a tensor: for a scalar, ATen multiplies by the inverse, and the top code would not be exactly 1.
Tensor Moment::share_of(const Tensor& codes) const {
  Tensor share = codes / at::scalar_tensor(code().top, codes.options());
  for (int i = 0; i < code().roots; ++i) share = share.square();
  return share;
}

Tensor Moment::decoded() const {
  if (!absmax_.defined()) return wide(values_);
  const Tensor codes = wide(values_).view({-1, kQuantBlock});
  return (share_of(codes) * absmax_.unsqueeze(1)).copysign(codes).view(-1);
}

void Moment::write(const Tensor& values, const Tensor& chance) const {
  if (!absmax_.defined()) {
    values_.copy_(type_ == MomentType::bf16 && chance.defined() ? rounded_by(chance, values, DType::bf16) : values);
    return;
  }
  const Tensor blocks = values.to(values_.device()).view({-1, kQuantBlock});
  absmax_.copy_(blocks.abs().amax(1).clamp_min(kernels::kLeastPeak));
  const Tensor share = (blocks.abs() / absmax_.unsqueeze(1)).view(-1);
  Tensor root = share;
  for (int i = 0; i < code().roots; ++i) root = root.sqrt();
  const Tensor below = (root * code().top).floor().clamp_max(code().top - 1);
  const Tensor least = share_of(below);
  const Tensor gap = share_of(below + 1) - least;
  const Tensor threshold = least + (chance.defined() ? wide(top_bits(chance, 23)) * 0x1p-23 * gap : gap / 2);
  const Tensor codes = (below + (share > threshold)).masked_fill(share >= 1, code().top);
  values_.copy_(kind_ == first ? codes.copysign(blocks.view(-1)) : codes.maximum(wide(blocks.view(-1) > 0)));
}

}  // namespace braid::ops
