#pragma once

#include "nn/layer.h"
#include "runtime/trace.h"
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
  // To watch:
  std::shared_ptr<Trace> trace;
  std::function<void(const Instruction&)> after_each;
};

struct StepOutputs {
  std::vector<Tensor> outputs;  // the last unit's for each micro-batch, from a forward program's last stage
  double gradient_norm = 0;     // before clipping; if it is not finite, nothing was updated
};

// The one place where a program runs: training, evaluation, generation and dry runs alike. The calling thread is the
// lane that computes. It also makes and frees every buffer, in program order, so memory never depends on timing.
StepOutputs execute(const Program& program, ops::Context& context, const Model& model, const ParamStore& store,
                    World& world, const StepInputs& inputs);

}  // namespace braid
