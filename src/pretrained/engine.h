#pragma once

#include "pretrained/pretrained.h"
#include "runtime/executor.h"

namespace braid {

// A model with its weights on the device, ready to run programs.
class Engine {
 public:
  Engine(Pretrained opened, const Options& options);

  StepOutputs run(const Program& program, const StepInputs& inputs) {
    return execute(program, context, pretrained.model, store, inputs);
  }

  struct Cost {
    int64_t peak_bytes;  // beyond the parameters and the optimizer
    int64_t flops;
  };
  Cost dry_run(const Program& program, const StepInputs& inputs) const;

  const ModelSpec& spec() const { return pretrained.model.spec; }

  Pretrained pretrained;
  int threads;
  ops::Context context;
  ParamStore store;
  int64_t micro_batch_tokens;
};

// The model or adapter that `options` names, with nothing to train.
Pretrained open_for_inference(const Options& options);

}  // namespace braid
