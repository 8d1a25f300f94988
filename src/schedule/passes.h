#pragma once

#include "core/strategy.h"
#include "schedule/program.h"

namespace braid {

// One optimizer step. All ranks of a stage run the same program, so the order of collectives never depends on data.
Program train_program(const ModelSpec& model, const Strategy& strategy, int stage, int micro_batches);

// Micro-batches through every unit, keeping nothing but the last unit's outputs. For evaluation and generation.
Program forward_program(const ModelSpec& model, const Strategy& strategy, int stage, int micro_batches);

}  // namespace braid
