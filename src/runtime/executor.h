#pragma once

#include "nn/layer.h"
#include "schedule/program.h"
#include "state/adamw.h"

namespace braid {

struct StepInputs {
  std::span<const Batch> micro_batches;
  // To train:
  Objective* objective = nullptr;
  std::optional<RandomKey> noise;
  AdamW optimizer;
  // To generate:
  DecodeState* decode = nullptr;
};

struct StepOutputs {
  Tensor output;             // the last unit's, from a forward program
  double gradient_norm = 0;  // before clipping; if it is not finite, nothing was updated
};

// The one place where a program runs: training, evaluation, generation and dry runs alike.
StepOutputs execute(const Program& program, ops::Context& context, const Model& model, const ParamStore& store,
                    const StepInputs& inputs);

}  // namespace braid
