#pragma once

#include <map>
#include <memory>

#include "base/specs/strategy.h"
#include "model/layers/device_batch.h"
#include "model/layers/objective.h"
#include "model/layers/params.h"
#include "model/layers/saved_tensors.h"

namespace braid::nn {

class Layer;
struct Head;
struct PatchGrid;

// What the mixers' caches have room for.
struct CacheCapacity {
  int64_t pages = 0;              // of kPageTokens tokens each, including the scratch page
  int64_t sliding_pages = pages;  // the same, in a layer with a sliding window
  int64_t states = 0;             // slots for recurrent states
};

// The state that layers keep between generation passes, such as the KV cache. Each layer defines its own entry.
struct DecodeState {
  CacheCapacity capacity;
  std::map<const Layer*, Tensor> of_layer{};
  ImageView divided_view{};  // the latest view that a pass has taken only the start of
  Tensor its_features{};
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

// What a student's head needs to compute its teacher's logits for one micro-batch.
struct TeacherOutput {
  const Head* head = nullptr;
  Params params;  // the weights of that head
  Tensor hidden;  // the input of its projection, for each scored token
};

// Activations, or their gradients, by the names in a UnitSpec.
using NamedTensors = std::map<std::string, Tensor, std::less<>>;

// What a block's layers exchange with other blocks, beside the hidden states. In backward, they receive the gradients
// of what they sent, and send those of what they received.
struct SideChannel {
  const NamedTensors& received;
  NamedTensors sent{};
};

enum class Mode {
  train,   // a backward may follow, which gets its gradient from the objective
  score,   // forward only, for the targets' log-probs
  decode,  // forward only and through the caches, for the logits
};

// Activation checkpointing runs a forward twice. The first run may record results that are expensive, or that must not
// change, and the second replays them in the same order.
struct Recomputation {
  enum Phase { none, first_run, second_run };

  Phase phase = none;
  SavedTensors* results = nullptr;

  bool replays() const { return phase == second_run; }
  void record(std::string_view name, const Tensor& result) const {
    if (phase == first_run) results->push(name, result);
  }
  Tensor replay(std::string_view name) const { return results->pop(name); }
};

// Everything that a layer can access while it runs.
struct Pass {
  Mode mode;
  ops::Context& context;
  const DeviceBatch& batch;
  Params& params;
  SavedTensors& saved;
  Objective* objective = nullptr;          // set in Mode::train
  DecodeState* decode = nullptr;           // set in Mode::decode
  const TeacherOutput* teacher = nullptr;  // set in distillation
  SideChannel* side = nullptr;             // set inside a block
  const PatchGrid* patches = nullptr;      // set inside a vision tower
  MemoryOptions savings{};
  Scoring scoring{};
  ExpertScope experts{};
  Tensor row_keys = batch.row_keys;  // the dropout keys of the current tokens
  Recomputation recomputation{};
  bool only_saves = false;                                        // only the saved tensors are needed, not the output
  std::span<const AdapterRun> adapter_runs = batch.adapter_runs;  // the served adapters of the current tokens
  ops::Fp8Copy input_in_fp8{};

  // Returns a pass that saves to `other`, for a layer that runs twice. The fields after row_keys are reset.
  Pass with_saved(SavedTensors& other) const {
    return {.mode = mode,
            .context = context,
            .batch = batch,
            .params = params,
            .saved = other,
            .objective = objective,
            .decode = decode,
            .teacher = teacher,
            .side = side,
            .patches = patches,
            .savings = savings,
            .scoring = scoring,
            .experts = experts,
            .row_keys = row_keys};
  }

  // Generation has too few tokens to repay quantising the weights for a product, and so is always exact.
  ops::WeightMatrix base_matrix(const Param& weight, ops::Roundings roundings = {true, true}) const {
    ops::WeightMatrix matrix = params.matrix(weight, mode == Mode::decode ? ops::Roundings() : roundings);
    matrix.input_in_fp8 = input_in_fp8;
    return matrix;
  }

  // Returns where the op that computes the next layer's input may leave it in fp8, for that layer's products.
  ops::Fp8Copy* place_for_fp8() { return mode == Mode::decode ? nullptr : &input_in_fp8; }

  // Returns a pass for a layer whose input has only the batch's scored tokens.
  Pass on_scored_rows() const {
    Pass scored = with_only_saving(false);
    if (row_keys.defined()) scored.row_keys = batch.scored_row_keys;
    scored.adapter_runs = batch.scored_adapter_runs;
    return scored;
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

}  // namespace braid::nn
