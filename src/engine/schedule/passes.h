#pragma once

#include "base/specs/strategy.h"
#include "engine/schedule/program.h"

namespace braid::engine {

// One optimizer step. All ranks of a stage run the same program, so the order of collectives never depends on data.
Program train_program(const ModelSpec& model, const Strategy& strategy, int stage, int micro_batches);

// Runs micro-batches forward through every unit, and keeps only the last unit's outputs.
Program forward_program(const ModelSpec& model, const Strategy& strategy, int stage, int micro_batches);

// Generation runs gather_program once, keeps the all-gathered weights, and then runs decode_program for each pass.
Program gather_program(const ModelSpec& model, const Strategy& strategy, int stage);
Program decode_program(const ModelSpec& model, const Strategy& strategy, int stage, int micro_batches);

}  // namespace braid::engine
