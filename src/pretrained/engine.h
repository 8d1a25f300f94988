#pragma once

#include "data/packing.h"
#include "pretrained/pretrained.h"
#include "runtime/dry_run.h"

namespace braid {

// Fills in what the user left open.
Strategy choose_strategy(const Options& options, int ranks);

// One rank's share of a model, with its weights on the device, ready to run programs.
class Engine {
 public:
  Engine(Pretrained opened, const Options& options, World& joined);

  StepOutputs run(const Program& program, const StepInputs& inputs) {
    return execute(program, context, pretrained.model, store, world, inputs);
  }
  StepCost dry_run(const Program& program, const StepInputs& inputs) const {
    return braid::dry_run(program, context, pretrained.model, store, world, inputs);
  }

  const ModelSpec& spec() const { return pretrained.model.spec; }
  Program train_program(int micro_batches) const;
  Program forward_program(int micro_batches) const;

  // This rank's micro-batches of some rows. Every rank gets as many, and about as much work.
  std::vector<Batch> share_of(const Dataset& dataset, std::vector<int64_t> rows) const;

  Pretrained pretrained;
  World& world;
  int threads;
  Strategy strategy;
  ops::Context context;
  ParamStore store;
  int64_t micro_batch_tokens;

 private:
  RowCost measure_row_cost() const;

  RowCost row_cost_;
};

// The model or adapter that `options` names, with nothing to train.
Pretrained open_for_inference(const Options& options);

}  // namespace braid
