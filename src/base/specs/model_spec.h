#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <limits>
#include <numeric>
#include <stdexcept>
#include <string>
#include <vector>

#include "base/specs/batch.h"
#include "base/specs/dtype.h"

// A model as the scheduler and the parameter store see it: no layers, no tensors.
namespace braid {

using Shape = std::vector<int64_t>;

inline int64_t element_count(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

// How a tensor is initialised when no file holds it.
struct Init {
  enum Kind { constant, normal, uniform, row_norms } kind = constant;
  double scale = 0;       // the constant, the standard deviation, or the uniform bound
  int64_t zero_row = -1;  // the padding token's embedding row, which starts as zeros
  std::string matrix{};   // for row_norms: the matrix whose row norms are the initial values
};

enum class TensorKind {
  linear,     // a linear layer's weight: [outputs, inputs]
  embedding,  // [tokens, hidden size]
  norm,
  bias,
  small,        // any other weight, such as a convolution's or a decay rate
  experts,      // one projection of all of a layer's experts: [experts, outputs, inputs]
  lora,         // a linear layer's lora_A or lora_B, or DoRA's magnitudes
  expert_lora,  // the lora_A or lora_B of all of a layer's experts, with the experts first
  token_rows,   // the trained rows of a frozen embedding or LM head
};

struct TensorSpec {
  std::string name;  // the parameter's name in transformers
  TensorKind kind = TensorKind::linear;
  Shape shape;
  Init init;
  int64_t offset = 0;  // in its group, in elements
  int slices = 1;      // expert-parallel slices along dimension 0, of which a rank's group holds one

  int64_t elements() const { return element_count(shape); }
  int64_t slice_elements() const { return elements() / slices; }
  std::string module() const { return name.substr(0, name.rfind('.')); }
  bool has_weight_decay() const { return kind != TensorKind::norm && kind != TensorKind::bias; }
  bool is_lora() const { return kind == TensorKind::lora || kind == TensorKind::expert_lora; }
  // Whether the tensor exists only in an adapter, and not in a merged model.
  bool is_only_in_adapter() const { return is_lora() || kind == TensorKind::token_rows; }
};

// Tensors and shards are aligned to quantisation blocks, so a block holds the same elements in every parallel layout.
constexpr int64_t kGroupAlignment = kQuantBlock;

// A parameter group: tensors that share one flat buffer, and so are stored, moved and updated together.
struct GroupSpec {
  std::string name;
  bool trainable = false;
  bool resident = false;  // a small group that stays on the device, and is communicated at most once a step
  int64_t elements = 0;
  std::vector<TensorSpec> tensors;
  DType stored_as = DType::f32;  // a type that holds all its tensors, as the model's files have them, exactly
  QuantType quant_type = QuantType::none;
  bool of_experts = false;     // its tensors have a slice for each expert-parallel rank; `elements` counts one
  bool exact = false;          // layers get it in fp32, even under mixed precision
  bool stays_in_file = false;  // a frozen table whose rows are read as they are needed; no unit has this group
  bool updated_without_gradient = false;  // updated during training, but not by gradients: an MoE router's bias

  int slices() const { return of_experts ? tensors[0].slices : 1; }
  bool changes() const { return trainable || updated_without_gradient; }
};

// A matrix that one unit produces and later units read. It has the dtype of the run's precision.
struct ActivationSpec {
  std::string name;
  int64_t width = 0;
  RowKind rows = RowKind::tokens;

  bool operator==(const ActivationSpec&) const = default;
};

constexpr int64_t kAnyLength = std::numeric_limits<int64_t>::max();

// What the rest of the engine must know of a sequence mixer: a layer, such as attention, that passes information
// between the tokens of a sequence.
struct MixerSpec {
  // The size of the cache that it keeps in generation.
  int64_t cache_elements_per_token = 0;  // in the dtype of the run's precision
  int64_t window = 0;                    // it reads only this many of the latest tokens there; 0 for all of them
  int64_t state_bytes = 0;               // of a recurrent state, which stands for all of a sequence's tokens so far
  // A sequence of up to this many tokens may continue from a prefix that was computed for another. A longer one is
  // computed from its own start, and a sequence that grows past this length is computed again.
  int64_t longest_forked_sequence = 0;
  int64_t heads = 1;  // the most sequence-parallel ranks that can share its work
};

enum class UnitKind {
  embedding,  // reads only the batch, so its backward needs no weights and saves no memory worth offloading
  inputs,     // computes, from the embeddings, what the blocks read: images' features, or per-layer inputs
  block,
  head,  // gets its gradient from the objective, and does its work in backward
};

// A top-level layer: the step by which a model is pipelined, recomputed, gathered and offloaded. It refers to parameter
// groups and owns none, so tied weights are one group that two units use.
struct UnitSpec {
  std::string name;
  UnitKind kind = UnitKind::block;
  std::vector<int> groups;
  std::vector<MixerSpec> mixers{};  // sequence-parallel ranks run a unit together if it has any
  bool routes = false;              // it routes tokens to experts, so expert-parallel ranks run it together
  // An input is the latest earlier output of its name, however many units back that is.
  std::vector<ActivationSpec> inputs{};
  std::vector<ActivationSpec> outputs{};
  std::vector<ActivationSpec> passed_on{};  // earlier outputs that later units read; ModelSpec::connect() sets this
  int same_work_as = 0;                     // the first unit that does the same work on tensors of the same shapes

  // Returns all that reaches this unit from earlier ones: its inputs and what it passes on, sorted by name.
  std::vector<ActivationSpec> entering() const;
  int64_t cache_elements_per_token() const;
};

struct ModelSpec {
  std::vector<GroupSpec> groups;
  std::vector<UnitSpec> units;
  int64_t experts = 0;  // the number of experts in each MoE unit
  // If an image's tokens see each other both ways, the most that one view has. One forward pass must take them all.
  int64_t whole_view_tokens = 0;

  // Matches each unit's inputs to earlier outputs, and sets what the units between them pass on.
  void connect();

  // The limits that all the mixers together allow. See MixerSpec.
  int64_t longest_forked_sequence() const;
  int64_t most_sequence_ranks() const;
  bool is_recurrent() const;       // whether any mixer has a state
  int64_t longest_window() const;  // 0 if no mixer has a sliding window

  // Returns a generator's tokens in one pass, raised so that a view fits beside a token of every sequence.
  int64_t pass_tokens(int64_t wanted, int64_t sequences) const {
    return whole_view_tokens > 0 ? std::max(wanted, whole_view_tokens + sequences) : wanted;
  }

  int64_t blocks() const { return std::ranges::count(units, UnitKind::block, &UnitSpec::kind); }
  int64_t routing_units() const { return std::ranges::count(units, true, &UnitSpec::routes); }

  ModelSpec frozen() const {
    ModelSpec copy = *this;
    for (GroupSpec& group : copy.groups) group.trainable = false;
    return copy;
  }

  std::pair<const GroupSpec&, const TensorSpec&> find(const std::string& name) const {
    for (const GroupSpec& group : groups) {
      for (const TensorSpec& tensor : group.tensors) {
        if (tensor.name == name) return {group, tensor};
      }
    }
    throw std::logic_error("internal error: the model has no tensor " + name);
  }
};

}  // namespace braid
