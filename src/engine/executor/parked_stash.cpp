#include "engine/executor/parked_stash.h"

#include "base/arithmetic.h"

namespace braid {

ParkedStash::ParkedStash(const Stash& stash) {
  for (const Tensor& tensor : stash.tensors()) {
    if (!tensor.defined()) {
      views_.emplace_back();
      continue;
    }
    const auto holds_it = [&](const Buffer& buffer) { return tensor.is_alias_of(stash.tensors()[buffer.first_view]); };
    const size_t index = std::ranges::find_if(buffers_, holds_it) - buffers_.begin();
    if (index == buffers_.size()) {
      const auto size = static_cast<int64_t>(tensor.storage().nbytes());
      buffers_.push_back({views_.size(), tensor.scalar_type(), size / tensor.element_size(), bytes_});
      bytes_ += round_up(size, kDiskBlock);
    }
    views_.push_back({index, tensor.sizes().vec(), tensor.strides().vec(), tensor.storage_offset()});
  }
}

Work ParkedStash::evict(const Stash& stash, const ops::Shelf& shelf) const {
  std::vector<std::pair<int64_t, Tensor>> moved;
  moved.reserve(buffers_.size());
  for (const Buffer& buffer : buffers_)
    moved.emplace_back(buffer.offset, stash.tensors()[buffer.first_view].as_strided({buffer.elements}, {1}, 0));
  return [shelf, moved = std::move(moved)] {
    for (const auto& [offset, tensor] : moved) shelf.write(offset, tensor);
  };
}

Work ParkedStash::fetch(ops::Context& context, Stash& stash, const ops::Shelf& shelf) const {
  std::vector<std::pair<int64_t, Tensor>> moved;
  moved.reserve(buffers_.size());
  for (const Buffer& buffer : buffers_)
    moved.emplace_back(buffer.offset, context.empty({buffer.elements}, buffer.type));
  for (const auto& [buffer, sizes, strides, offset] : views_)
    stash.push(buffer ? moved[*buffer].second.as_strided(sizes, strides, offset) : Tensor());
  return [shelf, moved = std::move(moved)] {
    for (const auto& [offset, tensor] : moved) shelf.read(offset, tensor);
  };
}

}  // namespace braid
