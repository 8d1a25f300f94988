#include "engine/executor/offloaded_activations.h"

#include "base/arithmetic.h"

namespace braid::engine {

OffloadedActivations::OffloadedActivations(const nn::SavedTensors& saved) {
  for (const nn::SavedTensors::Entry& entry : saved.entries()) {
    const Tensor& tensor = entry.tensor;
    if (!tensor.defined()) {
      views_.push_back({entry.name});
      continue;
    }
    const auto shares_storage = [&](const Buffer& buffer) {
      return tensor.is_alias_of(saved.entries()[buffer.first_view].tensor);
    };
    const size_t index = std::ranges::find_if(buffers_, shares_storage) - buffers_.begin();
    if (index == buffers_.size()) {
      const auto size = static_cast<int64_t>(tensor.storage().nbytes());
      buffers_.push_back({.first_view = views_.size(),
                          .type = tensor.scalar_type(),
                          .elements = size / tensor.element_size(),
                          .offset = bytes_});
      bytes_ += round_up(size, kDiskBlock);
    }
    views_.push_back({entry.name, index, tensor.sizes().vec(), tensor.strides().vec(), tensor.storage_offset()});
  }
}

Work OffloadedActivations::evict(const nn::SavedTensors& saved, const ops::OffloadBuffer& offload_buffer) const {
  std::vector<std::pair<int64_t, Tensor>> transfers;
  transfers.reserve(buffers_.size());
  for (const Buffer& buffer : buffers_)
    transfers.emplace_back(buffer.offset,
                           saved.entries()[buffer.first_view].tensor.as_strided({buffer.elements}, {1}, 0));
  return [offload_buffer, transfers = std::move(transfers)] {
    for (const auto& [offset, tensor] : transfers) offload_buffer.write(offset, tensor);
  };
}

Work OffloadedActivations::fetch(ops::Context& context, nn::SavedTensors& saved,
                                 const ops::OffloadBuffer& offload_buffer) const {
  std::vector<std::pair<int64_t, Tensor>> transfers;
  transfers.reserve(buffers_.size());
  for (const Buffer& buffer : buffers_)
    transfers.emplace_back(buffer.offset, context.empty({buffer.elements}, buffer.type));
  for (const auto& [name, buffer, sizes, strides, offset] : views_)
    saved.push(name, buffer ? transfers[*buffer].second.as_strided(sizes, strides, offset) : Tensor());
  return [offload_buffer, transfers = std::move(transfers)] {
    for (const auto& [offset, tensor] : transfers) offload_buffer.read(offset, tensor);
  };
}

}  // namespace braid::engine
