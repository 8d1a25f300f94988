#pragma once

#include <array>
#include <list>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "base/specs/batch.h"

namespace braid::inference {

// Identifies a full page's tokens and all those before them. An id is never reused for other tokens.
using PrefixId = int64_t;

// Allocates the pages of the KV cache, with reference counts and prefix caching. A full page is indexed by its tokens
// and all those before them, so sequences with a shared prefix share it. A cached page that no sequence holds stays
// until it is evicted for a new one.
class PagePool {
 public:
  // Pages are numbered from 1, since 0 is the scratch page.
  explicit PagePool(int64_t size) : size_(size) {}

  int64_t size() const { return size_; }
  int64_t held() const { return held_; }
  int64_t available() const { return size_ - held_; }

  // Returns an empty page. One must be available.
  int32_t allocate();
  // Returns the pages that hold the longest cached prefix of `tokens`, and takes a reference to each.
  std::vector<int32_t> acquire_cached_prefix(int adapter, std::span<const int32_t> tokens);
  // Drops a reference to each of one sequence's pages, which must be in the sequence's order.
  void release(std::span<const int32_t> pages);

  // Adds the last of `pages`, which must be full, to the prefix cache. The earlier ones must have been added. `tokens`
  // are the whole sequence's.
  void cache_full_page(int adapter, std::span<const int32_t> pages, std::span<const int32_t> tokens);
  // The page must have been added to the prefix cache.
  PrefixId prefix_of(int32_t page) const { return pages_[page].prefix; }

 private:
  using Key = std::pair<PrefixId, std::array<int32_t, kPageTokens + kFewestViewTokens - 1>>;
  using Index = std::map<Key, int32_t>;

  struct Page {
    int ref_count = 0;
    PrefixId prefix = 0;
    std::optional<Index::iterator> entry;
    std::list<int32_t>::iterator lru_position;
  };

  Key key_after(int adapter, std::span<const int32_t> earlier_pages, std::span<const int32_t> tokens) const;

  int64_t size_;
  int64_t held_ = 0;
  PrefixId last_prefix_id_ = 0;
  std::vector<Page> pages_{1};    // only those ever allocated, so the rest have cost no memory yet
  std::vector<int32_t> free_;     // unreferenced and not cached
  std::list<int32_t> evictable_;  // unreferenced but cached, the least recently used first
  Index index_;
};

}  // namespace braid::inference
