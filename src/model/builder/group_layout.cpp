#include "model/builder/group_layout.h"

#include "base/arithmetic.h"

namespace braid::model {

void GroupLayout::begin_unit(UnitSpec unit, int64_t description) {
  signatures_.push_back({static_cast<int64_t>(unit.kind), description});
  spec_.units.push_back(std::move(unit));
  trained_in_unit_.clear();
}

nn::Param GroupLayout::add(std::vector<TensorSpec> fused, Role role, QuantType quant_type) {
  return add_to(Kind::plain, role, std::move(fused), quant_type);
}

nn::Param GroupLayout::add_experts(TensorSpec matrices, Role role, QuantType quant_type) {
  spec_.units.back().routes = true;
  spec_.experts = matrices.shape[0];
  matrices.slices = strategy_.mesh.experts;
  nn::Param param = add_to(Kind::experts, role == Role::adapter ? Role::trained : role, {matrices}, quant_type);
  const int64_t inputs = matrices.shape.size() > 2 ? matrices.shape[2] : 1;
  param.shape = {matrices.slice_elements() / inputs, inputs};
  return param;
}

nn::Param GroupLayout::add_exact(TensorSpec tensor, Role role) {
  return add_to(Kind::exact, role, {std::move(tensor)});
}

nn::Param GroupLayout::add_buffer(TensorSpec tensor, bool updated_without_gradient) {
  nn::Param param = add_to(Kind::buffer, Role::frozen, {std::move(tensor)});
  spec_.groups[param.group].updated_without_gradient = updated_without_gradient;
  return param;
}

void GroupLayout::add_in_file(TensorSpec table) {
  spec_.groups.push_back(
      {.name = table.module(), .elements = table.elements(), .tensors = {table}, .stays_in_file = true});
}

nn::Param GroupLayout::add_to(Kind kind, Role role, std::vector<TensorSpec> fused, QuantType quant_type) {
  if (role != Role::frozen) quant_type = QuantType::none;
  const bool adapter = role == Role::adapter;
  const bool is_exact = kind == Kind::exact || kind == Kind::buffer;
  const int unit = static_cast<int>(spec_.units.size()) - 1;
  const auto [entry, is_new] = groups_.try_emplace({kind, role, quant_type, adapter ? strategy_.stage_of(unit) : unit},
                                                   static_cast<int>(spec_.groups.size()));
  if (is_new) {
    spec_.groups.push_back(
        {.name = adapter ? "adapters" : spec_.units.back().name + (kind == Kind::experts ? " experts" : ""),
         .trainable = adapter || role == Role::trained,
         .resident = adapter || is_exact,
         .quant_type = quant_type,
         .of_experts = kind == Kind::experts,
         .exact = is_exact});
  }
  GroupSpec& group = spec_.groups[entry->second];
  group.elements = round_up(group.elements, kGroupAlignment);

  nn::Param param{.group = entry->second,
                  .offset = group.elements,
                  .shape = fused[0].shape.empty() ? Shape{1} : fused[0].shape,
                  .trainable = group.trainable,
                  .quant_type = group.quant_type};
  param.shape[0] = 0;
  for (TensorSpec& tensor : fused) {
    param.shape[0] += tensor.shape.empty() ? 1 : tensor.shape[0];
    tensor.offset = group.elements;
    group.elements += tensor.slice_elements();
    group.tensors.push_back(std::move(tensor));
  }
  signatures_.back().insert(signatures_.back().end(), {static_cast<int64_t>(role), static_cast<int64_t>(quant_type)});
  signatures_.back().insert(signatures_.back().end(), param.shape.begin(), param.shape.end());
  if (param.trainable) trained_in_unit_.push_back(param);
  return share(param);
}

nn::Param GroupLayout::share(const nn::Param& param) {
  std::vector<int>& unit_groups = spec_.units.back().groups;
  if (std::ranges::find(unit_groups, param.group) == unit_groups.end()) unit_groups.push_back(param.group);
  return param;
}

ModelSpec GroupLayout::finish() {
  spec_.connect();
  const auto do_same_work = [&](size_t a, size_t b) {
    return signatures_[a] == signatures_[b] && spec_.units[a].passed_on == spec_.units[b].passed_on;
  };
  for (size_t index = 0; index < spec_.units.size(); ++index) {
    UnitSpec& unit = spec_.units[index];
    while (!do_same_work(unit.same_work_as, index)) ++unit.same_work_as;
    // In a quantised unit the other frozen tensors are mostly norms and biases, too small for an all-gather at each
    // use.
    const auto is_quantised = [&](int group) { return spec_.groups[group].quant_type != QuantType::none; };
    for (const int group : unit.groups) {
      if (!spec_.groups[group].trainable && !is_quantised(group) && std::ranges::any_of(unit.groups, is_quantised))
        spec_.groups[group].resident = true;
    }
  }
  return std::move(spec_);
}

}  // namespace braid::model
