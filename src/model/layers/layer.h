#pragma once

#include <map>
#include <memory>

#include "base/specs/strategy.h"
#include "model/layers/device_batch.h"
#include "model/layers/objective.h"
#include "model/layers/params.h"

namespace braid::nn {

class Layer;

// What forward keeps for backward, last in and first out. Where no backward follows, it keeps nothing.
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

// What layers carry from one pass to the next while sequences are generated. Each decides what its own entry holds.
struct DecodeState {
  int64_t pages = 0;  // in each layer's cache, with the scratch page
  std::map<const Layer*, Tensor> of_layer;
};

// What a training step's routers add up, on one rank.
struct RoutingTally {
  double token_weight = 1;  // of one token in one layer, in the penalties' gradients
  Tensor loads;             // [layers that route, experts + 1]: each expert's choices, and then how many were dropped
  Tensor penalties;         // the balance loss and the z-loss, summed over tokens and layers
};

// What a mixture of experts needs beside the rest of a pass.
struct ExpertScope {
  comm::Comm* ranks = nullptr;  // a dry run needs none
  const RoutingTally* tally = nullptr;
  bool skewed = true;  // a dry run then sends this rank all that could come, and else an even share
};

// All that a layer can reach. With an objective the pass trains, with a decode state it generates, and with neither
// it scores.
struct Pass {
  ops::Context& context;
  const DeviceBatch& batch;
  Params& params;
  SavedTensors& saved;
  Objective* objective = nullptr;
  DecodeState* decode = nullptr;
  Savings savings{};
  Scoring scoring{};
  ExpertScope experts{};
  Tensor row_keys = batch.row_keys;  // dropout's, for the rows at hand
  // Under Recompute, the first forward may record a costly result, and the second then takes it back in the same order.
  std::vector<Tensor>* recorded = nullptr;
  SavedTensors* replayed = nullptr;
  bool only_saves = false;                                        // the output will not be read
  std::span<const AdapterRun> adapter_runs = batch.adapter_runs;  // of the rows at hand

  // For a layer that is run twice.
  Pass with_saved(SavedTensors& other) const {
    return {context, batch, params, other, objective, decode, savings, scoring, experts, row_keys};
  }

  Pass with_only_saving(bool only) const {
    Pass pass = *this;
    pass.only_saves = only;
    return pass;
  }
};

// A function of rows, with its derivative written out. Layers hold no tensors, compute only through ops, and change
// neither of their arguments.
class Layer {
 public:
  virtual ~Layer() = default;

  virtual Tensor forward(const Pass& pass, const Tensor& x) const = 0;

  // Pops what forward pushed, writes the weights' gradients, and returns the input's.
  virtual Tensor backward(const Pass& pass, const Tensor& gradient) const = 0;
};

struct Model {
  ModelSpec spec;
  std::vector<std::unique_ptr<Layer>> units;  // in the order of spec.units
  ops::RopeFrequencies rope;
};

}  // namespace braid::nn
