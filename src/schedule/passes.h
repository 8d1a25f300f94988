#pragma once

#include "core/model_spec.h"
#include "schedule/program.h"

namespace braid {

// One optimizer step.
Program train_program(const ModelSpec& model, int micro_batches);

// One micro-batch through every unit, keeping nothing but the last unit's output. For evaluation and generation.
Program forward_program(const ModelSpec& model);

}  // namespace braid
