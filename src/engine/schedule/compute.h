#pragma once

#include "base/specs/strategy.h"
#include "engine/schedule/program.h"

namespace braid::engine {

// The first pass: one stage's loads, forwards and backwards, and its sends to and receives from other stages. It
// assumes that the rank holds its parameter groups unsharded.
Program order_compute(const ModelSpec& model, const Strategy& strategy, int stage, int micro_batches, bool trains);

}  // namespace braid::engine
