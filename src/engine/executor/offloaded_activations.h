#pragma once

#include "backend/device/offload_buffer.h"
#include "engine/executor/shard_moves.h"
#include "model/layers/saved_tensors.h"

namespace braid::engine {

// The layout of a unit's saved tensors in an offload buffer. Several tensors may be views of one storage, and each
// storage is copied only once.
class OffloadedActivations {
 public:
  explicit OffloadedActivations(const nn::SavedTensors& saved);

  int64_t bytes() const { return bytes_; }

  // `saved` must be the tensors that this layout was built from.
  Work evict(const nn::SavedTensors& saved, const ops::OffloadBuffer& offload_buffer) const;
  // Fills the empty `saved` with new tensors, which hold their values once the returned work has run.
  Work fetch(ops::Context& context, nn::SavedTensors& saved, const ops::OffloadBuffer& offload_buffer) const;

 private:
  struct Buffer {
    size_t first_view;
    at::ScalarType type;
    int64_t elements;
    int64_t offset;
  };

  struct View {
    std::string_view name;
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
