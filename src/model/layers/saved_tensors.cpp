#include "model/layers/saved_tensors.h"

#include "base/error.h"

namespace braid::nn {

Tensor SavedTensors::pop(std::string_view name) {
  const std::string_view latest = entries_.empty() ? "nothing" : entries_.back().name;
  if (entries_.empty() || latest != name)
    throw std::logic_error(fmt::format("internal error: backward asks for {}, and forward saved {}", name, latest));
  Tensor tensor = std::move(entries_.back().tensor);
  entries_.pop_back();
  return tensor;
}

void SavedTensors::expect_all_used() const {
  if (entries_.empty()) return;
  throw std::logic_error(
      fmt::format("internal error: forward saved {}, and backward did not use it", entries_.back().name));
}

}  // namespace braid::nn
