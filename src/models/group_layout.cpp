#include "models/group_layout.h"

#include "core/arithmetic.h"

namespace braid {

void GroupLayout::begin_unit(std::string name) {
  spec_.units.push_back({std::move(name)});
}

Param GroupLayout::add(std::vector<TensorSpec> fused, Role role) {
  const bool adapter = role == Role::adapter;
  const int unit = static_cast<int>(spec_.units.size()) - 1;
  const auto [open, is_new] =
      groups_.try_emplace({role, adapter ? strategy_.stage_of(unit) : unit}, static_cast<int>(spec_.groups.size()));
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
