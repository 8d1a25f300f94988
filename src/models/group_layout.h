#pragma once

#include <map>

#include "nn/params.h"

namespace braid {

// Decides which group each tensor lives in, and where. A unit has a frozen group, a trained one, or both; the adapters
// of all units are small, and share one.
class GroupLayout {
 public:
  enum class Role { frozen, trained, adapter };

  void begin_unit(std::string name);

  // Lays the tensors end to end, so that one Param covers them all. They differ in dimension 0 only.
  Param add(std::vector<TensorSpec> fused, Role role);

  // Lets the current unit use another's tensor.
  Param share(const Param& param);

  ModelSpec finish() { return std::move(spec_); }

 private:
  ModelSpec spec_;
  std::map<Role, int> open_groups_;
};

}  // namespace braid
