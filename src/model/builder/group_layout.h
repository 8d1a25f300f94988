#pragma once

#include <map>

#include "base/specs/strategy.h"
#include "model/layers/params.h"

namespace braid::model {

// Assigns each tensor a parameter group and an offset in it. A unit has one group for each role and quantisation among
// its tensors. A pipeline stage's adapters are small, and share one group. Experts and their adapters have separate
// groups.
class GroupLayout {
 public:
  enum class Role { frozen, trained, adapter };

  explicit GroupLayout(const Strategy& strategy) : strategy_(strategy) {}

  int64_t expert_ranks() const { return strategy_.mesh.experts; }

  // Units of one kind get the same `description` only if their layer specs are equal. With their tensors' roles and
  // shapes, that decides which units the planner may measure as one.
  void begin_unit(UnitSpec unit, int64_t description = 0);
  void add_mixer(const MixerSpec& mixer) { spec_.units.back().mixers.push_back(mixer); }

  // Stores the tensors contiguously, so that one Param covers them all. They may differ only in dimension 0. Only
  // frozen ones are quantised.
  nn::Param add(std::vector<TensorSpec> fused, Role role, QuantType quant_type = QuantType::none);

  // Adds a tensor of [experts, outputs, inputs], or biases of [experts, outputs]. The Param covers one rank's experts,
  // stacked along dimension 0.
  nn::Param add_experts(TensorSpec matrices, Role role, QuantType quant_type = QuantType::none);
  // Adds a small tensor that layers get in fp32 under any precision, such as a decay rate.
  nn::Param add_exact(TensorSpec tensor, Role role);
  // The same for one that has no gradient, such as a router's bias.
  nn::Param add_buffer(TensorSpec tensor, bool updated_without_gradient);
  // Adds a frozen table that is never loaded.
  void add_in_file(TensorSpec table);
  // Declares that the current unit also reads or writes an activation.
  void add_input(ActivationSpec input) { spec_.units.back().inputs.push_back(std::move(input)); }
  void add_output(ActivationSpec output) { spec_.units.back().outputs.push_back(std::move(output)); }
  int stage() const { return strategy_.stage_of(static_cast<int>(spec_.units.size()) - 1); }
  // Lets the current unit use another unit's tensor.
  nn::Param share(const nn::Param& param);

  const std::vector<nn::Param>& trained_in_unit() const { return trained_in_unit_; }

  ModelSpec finish();

 private:
  enum class Kind { plain, experts, exact, buffer };

  nn::Param add_to(Kind kind, Role role, std::vector<TensorSpec> fused, QuantType quant_type = QuantType::none);

  ModelSpec spec_;
  const Strategy& strategy_;
  std::vector<nn::Param> trained_in_unit_;
  std::vector<Shape> signatures_;  // per unit: everything that determines its compute
  std::map<std::tuple<Kind, Role, QuantType, int>, int>
      groups_;  // the key's int is the unit, or for adapters the stage
};

}  // namespace braid::model
