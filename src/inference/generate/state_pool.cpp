#include "inference/generate/state_pool.h"

#include "base/error.h"

namespace braid::inference {

int32_t StatePool::allocate() {
  if (free_.empty() && std::ssize(slots_) < size_) {
    free_.push_back(static_cast<int32_t>(slots_.size()));
    slots_.emplace_back();
  } else if (free_.empty()) {
    expect(!evictable_.empty(), "there are two slots for each running sequence's states");
    forget(*slots_[evictable_.front()].prefix);
  }
  const int32_t slot = free_.back();
  free_.pop_back();
  slots_[slot] = {.ref_count = 1};
  return slot;
}

void StatePool::release(int32_t slot) {
  --slots_[slot].ref_count;
  if (slots_[slot].ref_count > 0) return;
  if (is_snapshot(slot)) {
    evictable_.push_back(slot);
  } else {
    free_.push_back(slot);
  }
}

void StatePool::keep(int32_t slot, PrefixId prefix) {
  snapshots_[prefix] = slot;
  slots_[slot].prefix = prefix;
}

void StatePool::forget(PrefixId prefix) {
  const auto found = snapshots_.find(prefix);
  if (found == snapshots_.end() || slots_[found->second].ref_count > 0) return;
  evictable_.remove(found->second);
  free_.push_back(found->second);
  snapshots_.erase(found);
}

int32_t StatePool::acquire(PrefixId prefix) {
  const int32_t slot = snapshots_.at(prefix);
  ++slots_[slot].ref_count;
  evictable_.remove(slot);
  return slot;
}

}  // namespace braid::inference
