#pragma once

#include <string_view>
#include <vector>

#include "backend/device/context.h"

namespace braid::nn {

// The stack of tensors that forward saves for backward. Backward pops them in reverse order and by name, so a layer
// whose two directions disagree fails at once, with both names.
class SavedTensors {
 public:
  struct Entry {
    std::string_view name;  // refers to a string that outlives the step, such as a literal
    Tensor tensor;          // may be undefined
  };

  // Returns a stack that discards what is pushed, for a forward that no backward follows.
  static SavedTensors discarding() {
    SavedTensors saved;
    saved.discards_ = true;
    return saved;
  }

  void push(std::string_view name, const Tensor& tensor) {
    if (!discards_) entries_.push_back({name, tensor});
  }
  Tensor pop(std::string_view name);
  // Call this after a backward. Throws if it left a saved tensor unused.
  void expect_all_used() const;

  const std::vector<Entry>& entries() const { return entries_; }

 private:
  bool discards_ = false;
  std::vector<Entry> entries_;
};

}  // namespace braid::nn
