#pragma once

#include <map>

#include "base/specs/strategy.h"
#include "model/layers/params.h"

namespace braid::model {

// Decides which group each tensor lives in, and where. A unit has a group for each role that its tensors have; the
// adapters of a pipeline stage are small, and share one. Experts have groups apart, with their adapters.
class GroupLayout {
 public:
  enum class Role { frozen, quantised, trained, adapter };

  GroupLayout(int64_t width, QuantType quant_type, const Strategy& strategy)
      : spec_{.width = width}, quant_type_(quant_type), strategy_(strategy) {}

  int64_t expert_ranks() const { return strategy_.mesh.experts; }

  void begin_unit(std::string name);
  void mark_as_attending(int64_t window, int64_t cached_values);

  // Lays the tensors end to end, so that one Param covers them all. They differ in dimension 0 only.
  nn::Param add(std::vector<TensorSpec> fused, Role role);

  // A matrix for each expert, [experts, outputs, inputs]. The Param has those of one rank, one below the other.
  nn::Param add_experts(TensorSpec matrices, Role role);
  // A router's bias.
  nn::Param add_exact(TensorSpec tensor, bool steered);
  // Lets the current unit use another's tensor.
  nn::Param share(const nn::Param& param);

  ModelSpec finish();

 private:
  enum class Kind { plain, experts, exact };

  nn::Param add_to(Kind kind, Role role, std::vector<TensorSpec> fused);

  ModelSpec spec_;
  QuantType quant_type_;
  const Strategy& strategy_;
  std::vector<Shape> signatures_;                      // of each unit: all that decides its work
  std::map<std::tuple<Kind, Role, int>, int> groups_;  // the last is the unit or stage
};

}  // namespace braid::model
