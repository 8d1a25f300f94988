#pragma once

#include "backend/device/context.h"

namespace braid::ops {

enum class Distribution { normal, uniform };  // uniform is in [-1, 1)

// Fills a flat tensor with the key's random numbers from index `first` on, times `scale`.
void draw(const Context& context, RandomKey key, int64_t first, Distribution distribution, double scale,
          const Tensor& out);

}  // namespace braid::ops
