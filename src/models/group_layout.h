#pragma once

#include <map>

#include "core/strategy.h"
#include "nn/params.h"

namespace braid {

// Decides which group each tensor lives in, and where. A unit has a frozen group, a trained one, or both; the adapters
// of a pipeline stage are small, and share one.
class GroupLayout {
 public:
  enum class Role { frozen, trained, adapter };

  GroupLayout(int64_t width, const Strategy& strategy) : spec_{.width = width}, strategy_(strategy) {}

  void begin_unit(std::string name);
  void mark_as_mixing_rows() { spec_.units.back().mixes_rows = true; }

  // Lays the tensors end to end, so that one Param covers them all. They differ in dimension 0 only.
  Param add(std::vector<TensorSpec> fused, Role role);

  // Lets the current unit use another's tensor.
  Param share(const Param& param);

  ModelSpec finish() { return std::move(spec_); }

 private:
  ModelSpec spec_;
  const Strategy& strategy_;
  std::map<std::pair<Role, int>, int> groups_;  // by role, and by unit or stage
};

}  // namespace braid
