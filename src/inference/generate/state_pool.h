#pragma once

#include "inference/generate/page_pool.h"

namespace braid::inference {

// Allocates the slots of recurrent states, with reference counts. A KV cache page holds its own tokens, but a state
// stands for a whole prefix, so a sequence can resume only where a snapshot of it was kept. A snapshot is never written
// again, and stays until its slot is needed.
class StatePool {
 public:
  explicit StatePool(int64_t size) : size_(size) {}

  // Returns a slot to write to. One must be unreferenced.
  int32_t allocate();
  void release(int32_t slot);

  // Makes the slot the snapshot of a prefix that has none.
  void keep(int32_t slot, PrefixId prefix);
  // Frees a prefix's snapshot early, if it is still there and unreferenced.
  void forget(PrefixId prefix);
  bool is_snapshot(int32_t slot) const { return slots_[slot].prefix.has_value(); }

  bool has(PrefixId prefix) const { return snapshots_.contains(prefix); }
  // Returns the slot of a prefix's snapshot, and takes a reference to it.
  int32_t acquire(PrefixId prefix);

 private:
  struct Slot {
    int ref_count = 0;
    std::optional<PrefixId> prefix;
  };

  int64_t size_;
  std::vector<Slot> slots_;       // only those ever allocated, so the rest have cost no memory yet
  std::vector<int32_t> free_;     // unreferenced, and not snapshots
  std::list<int32_t> evictable_;  // unreferenced snapshots, the least recently used first
  std::map<PrefixId, int32_t> snapshots_;
};

}  // namespace braid::inference
