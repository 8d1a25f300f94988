#include "backend/ops/dropout.h"

#include <cmath>

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>

#include "backend/ops/kernel_views.h"
#include "base/random.h"

namespace braid::ops {
namespace {

// RandomKey's arithmetic, on int64 tensors: their products wrap as unsigned ones do, but their shifts keep the sign.
Tensor shift_right(const Tensor& bits, int places) {
  return bits.bitwise_right_shift(places).bitwise_and(static_cast<int64_t>(~uint64_t{0} >> places));
}

Tensor mix(Tensor bits) {
  bits = bits.bitwise_xor(shift_right(bits, 30)) * static_cast<int64_t>(RandomKey::kFirstMultiplier);
  bits = bits.bitwise_xor(shift_right(bits, 27)) * static_cast<int64_t>(RandomKey::kSecondMultiplier);
  return bits.bitwise_xor(shift_right(bits, 31));
}

}  // namespace

Tensor dropout(Context& context, const Tensor& x, const Tensor& row_keys, uint64_t salt, double rate) {
  Tensor out = context.activations(x.sizes());
  // The random bits are in int64.
  if (context.kernel_set().dropout == nullptr) count_temporaries(context, x, 8);
  if (context.dry()) return out;
  if (auto* fused = context.kernel_set().dropout) {
    fused(rows(x), row_keys.const_data_ptr<int64_t>(), salt, rate, rows(out));
  } else {
    const Tensor keys = mix(row_keys.bitwise_xor(static_cast<int64_t>(salt))).unsqueeze(1);
    const Tensor steps = at::arange(1, x.size(1) + 1, row_keys.options()) * static_cast<int64_t>(RandomKey::kStep);
    const Tensor kept = shift_right(mix(keys + steps), 11) >= static_cast<int64_t>(std::ceil(rate * 0x1p53));
    out.copy_(upcast(x) * kept * (1 / (1 - rate)));
  }
  return out;
}

}  // namespace braid::ops
