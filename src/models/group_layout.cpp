#include "models/group_layout.h"

#include "core/arithmetic.h"

namespace braid {

void GroupLayout::begin_unit(std::string name) {
  spec_.units.push_back({std::move(name)});
  open_groups_.erase(Role::frozen);
  open_groups_.erase(Role::trained);
}

Param GroupLayout::add(std::vector<TensorSpec> fused, Role role) {
  const auto [open, is_new] = open_groups_.try_emplace(role, static_cast<int>(spec_.groups.size()));
  const bool adapter = role == Role::adapter;
  if (is_new) spec_.groups.push_back({adapter ? "adapters" : spec_.units.back().name, role != Role::frozen, adapter});
  GroupSpec& group = spec_.groups[open->second];

  group.elements = round_up(group.elements, kGroupAlignment);
  Param param{open->second, group.elements, fused[0].shape, group.trainable};
  param.shape[0] = 0;
  for (TensorSpec& tensor : fused) {
    param.shape[0] += tensor.shape[0];
    tensor.offset = group.elements;
    group.elements += tensor.elements();
    group.tensors.push_back(std::move(tensor));
  }
  return share(param);
}

Param GroupLayout::share(const Param& param) {
  std::vector<int>& named = spec_.units.back().groups;
  if (std::ranges::find(named, param.group) == named.end()) named.push_back(param.group);
  return param;
}

}  // namespace braid
