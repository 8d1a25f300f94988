#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <numeric>
#include <stdexcept>
#include <string>
#include <vector>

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

struct TensorSpec {
  std::string name;  // as in the model's safetensors
  Shape shape;
  Init init;
  int64_t offset = 0;  // in its group, in elements
  int slices = 1;      // expert-parallel slices along dimension 0, of which a rank's group holds one

  int64_t elements() const { return element_count(shape); }
  int64_t slice_elements() const { return elements() / slices; }
  // Biases and norms get no weight decay.
  bool decays() const { return shape.size() > 1 || init.kind == Init::row_norms; }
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
  bool of_experts = false;  // its tensors have a slice for each expert-parallel rank; `elements` counts one
  bool exact = false;       // layers get it in fp32, even under mixed precision
  bool updated_without_gradient = false;  // updated during training, but not by gradients: an MoE router's bias

  int slices() const { return of_experts ? tensors[0].slices : 1; }
  bool changes() const { return trainable || updated_without_gradient; }
};

// A top-level layer. It refers to parameter groups and owns none, so tied weights are one group that two units use.
struct UnitSpec {
  std::string name;
  std::vector<int> groups;
  bool has_attention = false;         // it mixes tokens, as attention does, so sequence-parallel ranks run it together
  int like = 0;                       // the first unit that does the same work on tensors of the same shapes
  int64_t kv_elements_per_token = 0;  // KV cache elements for each token of a sequence
  bool routes = false;                // it routes tokens to experts, so expert-parallel ranks run it together
};

struct ModelSpec {
  std::vector<GroupSpec> groups;
  std::vector<UnitSpec> units;
  int64_t width = 0;    // the hidden size of the activations that pass from one unit to the next
  int64_t experts = 0;  // the number of experts in each MoE unit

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
