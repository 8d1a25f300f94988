#pragma once

#include "backend/device/offload_buffer.h"
#include "engine/executor/shard_moves.h"
#include "model/layers/layer.h"

namespace braid::engine {

// How a stash lies on a shelf of bytes. Its tensors are views of fewer buffers, and each of those moves once.
class OffloadedActivations {
 public:
  explicit OffloadedActivations(const nn::SavedTensors& saved);

  int64_t bytes() const { return bytes_; }

  // Of the stash that this was made from.
  Work evict(const nn::SavedTensors& saved, const ops::OffloadBuffer& offload_buffer) const;
  // Fills an empty stash with new tensors, which have their values once the work is done.
  Work fetch(ops::Context& context, nn::SavedTensors& saved, const ops::OffloadBuffer& offload_buffer) const;

 private:
  struct Buffer {
    size_t first_view;
    at::ScalarType type;
    int64_t elements;
    int64_t offset;
  };

  struct View {
    std::optional<size_t> buffer;  // none for an undefined tensor
    Shape sizes;
    Shape strides;
    int64_t offset = 0;
  };

  std::vector<Buffer> buffers_;
  std::vector<View> views_;
  int64_t bytes_ = 0;
};

}  // namespace braid::engine
