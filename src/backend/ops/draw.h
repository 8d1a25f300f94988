#pragma once

#include "backend/device/context.h"

namespace braid::ops {

enum class Distribution { normal, uniform };  // the latter within 1 of 0

// Fills a flat tensor with the key's numbers from `first` on, times `scale`.
void draw(const Context& context, RandomKey key, int64_t first, Distribution distribution, double scale,
          const Tensor& out);

}  // namespace braid::ops
