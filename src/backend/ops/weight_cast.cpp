#include "backend/ops/weight_cast.h"

#include "backend/ops/dither.h"
#include "backend/ops/kernel_views.h"

namespace braid::ops {

void WeightCast::operator()(const Tensor& from, const Tensor& to) const {
  if (from.scalar_type() != at::kFloat || to.scalar_type() == at::kFloat) {
    to.copy_(from);
  } else if (fused_ != nullptr) {
    fused_(floats(from), rows(to));
  } else {
    const int64_t at_once = portable_chunk(from);
    for (int64_t begin = 0; begin < from.numel(); begin += at_once) {
      const auto chunk = [&](const Tensor& flat) { return flat.slice(0, begin, begin + at_once); };
      chunk(to).copy_(round_stochastically(hash_bits(chunk(from).view(at::kInt)), chunk(from), dtype_of(to)));
    }
  }
}

}  // namespace braid::ops
