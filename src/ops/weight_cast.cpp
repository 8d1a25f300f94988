#include "ops/weight_cast.h"

#include <ATen/TensorOperators.h>

#include "kernels/cpu/stochastic_round.h"
#include "ops/kernel_views.h"

namespace braid::ops {
namespace {

// On int32, whose products wrap as unsigned ones do, but whose shifts keep the sign.
Tensor portable_stochastic_round(const Tensor& values, int dropped) {
  const auto top = [](const Tensor& words, int count) {
    return words.bitwise_right_shift(32 - count).bitwise_and((1 << count) - 1);
  };
  const Tensor bits = values.view(at::kInt);
  const Tensor spread = bits * static_cast<int32_t>(kernels::kDitherFirstMultiplier);
  const Tensor hash = spread.bitwise_xor(top(spread, 16)) * static_cast<int32_t>(kernels::kDitherSecondMultiplier);
  return values.where(values.isnan(), (bits + top(hash, dropped)).bitwise_and(-(1 << dropped)).view(at::kFloat));
}

}  // namespace

void WeightCast::operator()(const Tensor& from, const Tensor& to) const {
  if (dtype_of(from) != DType::f32 || dtype_of(to) == DType::f32) {
    to.copy_(from);
  } else if (fused_) {
    kernels::cpu::stochastic_round(floats(from), rows(to));
  } else {
    // Bounds the temporaries.
    constexpr int64_t kAtOnce = 1 << 20;
    for (int64_t begin = 0; begin < from.numel(); begin += kAtOnce) {
      const auto chunk = [&](const Tensor& flat) { return flat.slice(0, begin, begin + kAtOnce); };
      chunk(to).copy_(portable_stochastic_round(chunk(from), kernels::bits_dropped_by(dtype_of(to))));
    }
  }
}

}  // namespace braid::ops
