#include "backend/ops/draw.h"

#include "backend/ops/kernel_views.h"

namespace braid::ops {

void draw(const Context& context, RandomKey key, int64_t first, Distribution distribution, double scale,
          const Tensor& out) {
  const bool normal = distribution == Distribution::normal;
  if (context.dry()) return;
  if (auto* fused = context.kernel_set().draw) return fused(key, first, normal, scale, rows(out));
  for (const Tensor& chunk : out.split(1 << 20)) {
    const Tensor staged = staging_for(out.device(), chunk.sizes(), at::kFloat);
    float* drawn = floats(staged);
    const int64_t count = chunk.numel();
#pragma omp parallel for
    for (int64_t i = 0; i < count; ++i)
      drawn[i] = scale * (normal ? key.normal(first + i) : 2 * key.uniform(first + i) - 1);
    chunk.copy_(staged, true);
    first += count;
  }
}

}  // namespace braid::ops
