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

// How a tensor starts when no file holds it.
struct Init {
  enum Kind { constant, normal, uniform, row_norms } kind = constant;
  double scale = 0;       // the value, the deviation, or the bound
  int64_t zero_row = -1;  // the padding token's
  std::string matrix{};   // whose rows' norms it takes
};

struct TensorSpec {
  std::string name;  // as in the model's safetensors
  Shape shape;
  Init init;
  int64_t offset = 0;  // in its group, in elements
  int slices = 1;      // along dimension 0. A rank's group holds one

  int64_t elements() const { return element_count(shape); }
  int64_t slice_elements() const { return elements() / slices; }
  bool decays() const { return shape.size() > 1 || init.kind == Init::row_norms; }  // biases and norms do not
};

// Tensors and shards start on a block of quantised values, so a block holds the same elements on every layout.
constexpr int64_t kGroupAlignment = kQuantBlock;

// Tensors that live in one flat buffer, and so are stored, moved and updated together.
struct GroupSpec {
  std::string name;
  bool trainable = false;
  bool resident = false;  // small: it stays on the device, and moves once a step at most
  int64_t elements = 0;
  std::vector<TensorSpec> tensors;
  DType stored_as = DType::f32;  // holds all of its tensors in the model's files exactly
  QuantType quant_type = QuantType::none;
  bool of_experts = false;  // so its tensors have a slice for each expert rank, and `elements` counts one
  bool exact = false;       // layers see it in fp32, whatever the precision
  bool steered = false;     // no gradient trains it, but a run may change it: a router's bias

  int slices() const { return of_experts ? tensors[0].slices : 1; }
  bool changes() const { return trainable || steered; }
};

// A top-level layer. It names groups and owns none, so a tied matrix is one group that two units name.
struct UnitSpec {
  std::string name;
  std::vector<int> groups;
  bool mixes_rows = false;    // as attention does, so sequence ranks must run it together
  int like = 0;               // the first unit that does the same work on tensors of the same shapes
  int64_t cached_values = 0;  // for each token of a sequence that is generated
  bool routes = false;        // to experts, so expert ranks must run it together
};

struct ModelSpec {
  std::vector<GroupSpec> groups;
  std::vector<UnitSpec> units;
  int64_t width = 0;    // of the rows that pass from one unit to the next
  int64_t experts = 0;  // in each unit that routes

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
