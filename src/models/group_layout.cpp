#include "models/group_layout.h"

#include "core/arithmetic.h"

namespace braid {

void GroupLayout::begin_unit(std::string name) {
  spec_.units.push_back({std::move(name)});
  signatures_.emplace_back();
}

void GroupLayout::mark_as_attending(int64_t window, int64_t cached_values) {
  spec_.units.back().cached_values += cached_values;
  spec_.units.back().mixes_rows = true;
  signatures_.back().push_back(window);
}

Param GroupLayout::add(std::vector<TensorSpec> fused, Role role) {
  const bool adapter = role == Role::adapter;
  const int unit = static_cast<int>(spec_.units.size()) - 1;
  const auto [open, is_new] =
      groups_.try_emplace({role, adapter ? strategy_.stage_of(unit) : unit}, static_cast<int>(spec_.groups.size()));
  if (is_new)
    spec_.groups.push_back({adapter ? "adapters" : spec_.units.back().name, adapter || role == Role::trained, adapter});
  GroupSpec& group = spec_.groups[open->second];
  if (role == Role::quantised) group.coding = coding_;

  group.elements = round_up(group.elements, kGroupAlignment);
  Param param{open->second, group.elements, fused[0].shape, group.trainable, group.coding};
  param.shape[0] = 0;
  for (TensorSpec& tensor : fused) {
    param.shape[0] += tensor.shape[0];
    tensor.offset = group.elements;
    group.elements += tensor.elements();
    group.tensors.push_back(std::move(tensor));
  }
  signatures_.back().push_back(static_cast<int64_t>(role));
  signatures_.back().insert(signatures_.back().end(), param.shape.begin(), param.shape.end());
  return share(param);
}

Param GroupLayout::share(const Param& param) {
  std::vector<int>& named = spec_.units.back().groups;
  if (std::ranges::find(named, param.group) == named.end()) named.push_back(param.group);
  return param;
}

ModelSpec GroupLayout::finish() {
  for (size_t index = 0; index < spec_.units.size(); ++index) {
    UnitSpec& unit = spec_.units[index];
    unit.like = static_cast<int>(std::ranges::find(signatures_, signatures_[index]) - signatures_.begin());
    // Beside quantised matrices only norms and biases are left, which are not worth a gather of their own.
    const auto is_quantised = [&](int group) { return spec_.groups[group].coding != Coding::none; };
    for (const int group : unit.groups) {
      if (!spec_.groups[group].trainable && !is_quantised(group) && std::ranges::any_of(unit.groups, is_quantised))
        spec_.groups[group].resident = true;
    }
  }
  return std::move(spec_);
}

}  // namespace braid
