#pragma once

#include <map>
#include <memory>

#include "base/specs/strategy.h"
#include "model/layers/device_batch.h"
#include "model/layers/objective.h"
#include "model/layers/params.h"

namespace braid::nn {

class Layer;

// The stack of tensors that forward saves for backward. If no backward follows, it discards what is pushed.
class SavedTensors {
 public:
  explicit SavedTensors(bool keeps) : keeps_(keeps) {}

  void push(const Tensor& tensor) {
    if (keeps_) tensors_.push_back(tensor);
  }
  Tensor pop() {
    Tensor tensor = std::move(tensors_.back());
    tensors_.pop_back();
    return tensor;
  }

  const std::vector<Tensor>& tensors() const { return tensors_; }

 private:
  bool keeps_;
  std::vector<Tensor> tensors_;
};

// The state that layers keep between generation passes, such as the KV cache. Each layer defines its own entry.
struct DecodeState {
  int64_t pages = 0;  // pages in each layer's KV cache, including the scratch page
  std::map<const Layer*, Tensor> of_layer;
};

// The routing statistics that one rank accumulates over a training step.
struct RoutingTally {
  double token_weight = 1;  // the weight of one token in one layer, in the auxiliary losses' gradients
  Tensor loads;             // [MoE layers, experts + 1]: how often each expert was chosen, then the dropped count
  Tensor penalties;         // the load-balancing loss and the z-loss, summed over tokens and layers
};

// The part of a Pass that only MoE layers need.
struct ExpertScope {
  comm::Comm* ranks = nullptr;  // the expert-parallel group; a dry run needs none
  const RoutingTally* tally = nullptr;
  bool skewed = true;  // a dry run assumes the worst-case load on this rank if true, else an even load
};

// Everything that a layer can access while it runs. With an objective the pass trains, with a decode state it
// generates, and with neither it computes log-probs.
struct Pass {
  ops::Context& context;
  const DeviceBatch& batch;
  Params& params;
  SavedTensors& saved;
  Objective* objective = nullptr;
  DecodeState* decode = nullptr;
  MemoryOptions savings{};
  Scoring scoring{};
  ExpertScope experts{};
  Tensor row_keys = batch.row_keys;  // the dropout keys of the current tokens
  // Under Recompute, the first forward may record expensive results, and the second replays them in the same order.
  std::vector<Tensor>* recorded = nullptr;
  SavedTensors* replayed = nullptr;
  bool only_saves = false;                                        // only the saved tensors are needed, not the output
  std::span<const AdapterRun> adapter_runs = batch.adapter_runs;  // the served adapters of the current tokens

  // Returns a pass that saves to `other`, for a layer that runs twice. The fields after row_keys are reset.
  Pass with_saved(SavedTensors& other) const {
    return {.context = context,
            .batch = batch,
            .params = params,
            .saved = other,
            .objective = objective,
            .decode = decode,
            .savings = savings,
            .scoring = scoring,
            .experts = experts,
            .row_keys = row_keys};
  }

  Pass with_only_saving(bool only) const {
    Pass pass = *this;
    pass.only_saves = only;
    return pass;
  }
};

// A function of [tokens, features] tensors with an explicit backward. Layers own no tensors, compute only through ops,
// and do not modify their arguments.
class Layer {
 public:
  virtual ~Layer() = default;

  virtual Tensor forward(const Pass& pass, const Tensor& x) const = 0;

  // Pops what forward saved, writes the weights' gradients, and returns the input's gradient.
  virtual Tensor backward(const Pass& pass, const Tensor& gradient) const = 0;
};

struct Model {
  ModelSpec spec;
  std::vector<std::unique_ptr<Layer>> units;  // in the order of spec.units
  ops::RopeFrequencies rope;
};

}  // namespace braid::nn
