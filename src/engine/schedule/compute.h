#pragma once

#include "base/specs/strategy.h"
#include "engine/schedule/program.h"

namespace braid::engine {

// The first pass: one stage's loads, forwards and backwards, and its exchanges with other stages. It is written as if
// the rank held its groups whole.
Program order_compute(const ModelSpec& model, const Strategy& strategy, int stage, int micro_batches, bool trains);

}  // namespace braid::engine
