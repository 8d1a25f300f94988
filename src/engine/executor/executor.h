#pragma once

#include "engine/executor/trace.h"
#include "engine/optimizer/adamw.h"
#include "engine/parameters/param_store.h"
#include "engine/schedule/program.h"
#include "model/layers/layer.h"

namespace braid::engine {

// Whole weights, by group.
using HeldWeights = std::map<int, Tensor>;

struct StepInputs {
  std::span<const Batch> micro_batches;
  // To train:
  nn::Objective* objective = nullptr;
  std::optional<RandomKey> noise;
  AdamW optimizer;
  const nn::RoutingTally* routing = nullptr;
  // Called before the first instruction that changes what a checkpoint holds.
  std::function<void()> before_changing_state;
  // To score:
  bool on_reference = false;  // the store's, in place of the weights in training
  // To generate:
  nn::DecodeState* decode = nullptr;
  const HeldWeights* held = nullptr;
  const nn::DeviceBatch* loaded = nullptr;  // the one micro-batch, if it is on the device already
  // To watch:
  std::shared_ptr<Trace> trace;
  std::function<void(const Instruction&)> after_each;
};

struct StepOutputs {
  std::vector<Tensor> outputs;  // the last unit's for each micro-batch, from a forward program's last stage
  double gradient_norm = 0;     // before clipping; if it is not finite, nothing was updated
  std::map<int, int64_t> offloaded_activation_bytes;  // the most in each place for an offloaded stash
  HeldWeights held;                                   // what a gather program has gathered
};

// The one place where a program runs: training, evaluation, generation and dry runs alike. The calling thread is the
// lane that computes. It also makes and frees every buffer, in program order, so memory never depends on timing.
StepOutputs execute(const Program& program, ops::Context& context, const nn::Model& model, const ParamStore& store,
                    comm::World& world, const StepInputs& inputs);

}  // namespace braid::engine
