#pragma once

#include "data/packing.h"
#include "ops/device.h"
#include "pretrained/pretrained.h"
#include "runtime/dry_run.h"

namespace braid {

ops::DeviceRequest device_request(const Options& options);
DType choose_precision(const Options& options);

// One rank's share of a model, with its weights on the device, ready to run programs.
class Engine {
 public:
  // A pipeline is split by what each unit costs on `rows`, or without them, by its weights.
  Engine(Pretrained opened, const Options& options, World& joined, const Dataset* rows = nullptr);

  StepOutputs run(const Program& program, const StepInputs& inputs) {
    return execute(program, context, pretrained.model, store, world, inputs);
  }
  StepCost dry_run(const Program& program, const StepInputs& inputs) const {
    return braid::dry_run(program, context, pretrained.model, store, world, inputs);
  }

  const ModelSpec& spec() const { return pretrained.model.spec; }
  int stage() const { return strategy.mesh.index(Axis::stage, world.rank()); }
  Program train_program(int micro_batches) const;
  Program forward_program(int micro_batches) const;

  // The micro-batches that this rank has a part in, of some rows. Every rank gets as many, and about as much work.
  std::vector<Batch> share_of(const Dataset& dataset, std::vector<int64_t> rows) const;
  // Micro-batches that need at least as much memory as any share of so many rows.
  std::vector<Batch> worst_share_of(const Dataset& dataset, int64_t rows) const;

  Pretrained pretrained;
  World& world;
  int threads;
  ops::Context context;
  Strategy strategy;
  ParamStore store;
  int64_t micro_batch_tokens;  // on one rank

 private:
  int64_t token_limit() const { return micro_batch_tokens * strategy.mesh.sequence; }

  Sharing sharing_;
};

// The model or adapter that `options` names, with nothing to train.
Pretrained open_for_inference(const Options& options);

}  // namespace braid
