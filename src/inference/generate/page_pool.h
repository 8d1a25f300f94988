#pragma once

#include <array>
#include <list>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "base/specs/batch.h"

namespace braid::inference {

// Who holds which pages of the cache. A full page can be found again by its tokens and all those before them, so
// sequences with the same start share it. One that nobody holds stays until its room is needed.
class PagePool {
 public:
  // Numbered from 1, since 0 is the scratch page.
  explicit PagePool(int64_t size) : size_(size) {}

  int64_t size() const { return size_; }
  int64_t held() const { return held_; }
  int64_t available() const { return size_ - held_; }

  // One must be available.
  int32_t take();
  // Takes the pages that are known to hold the start of these tokens.
  std::vector<int32_t> take_known(int adapter, std::span<const int32_t> tokens);
  // A sequence's, in its order.
  void release(std::span<const int32_t> pages);

  // The last of `pages` is full, and those before it were published. `tokens` are the sequence's.
  void publish(int adapter, std::span<const int32_t> pages, std::span<const int32_t> tokens);

 private:
  // Stands for a page's tokens and all those before them. Never used again for others.
  using Prefix = int64_t;
  using Key = std::pair<Prefix, std::array<int32_t, kPageTokens>>;
  using Index = std::map<Key, int32_t>;

  struct Page {
    int holders = 0;
    Prefix prefix = 0;
    std::optional<Index::iterator> entry;
    std::list<int32_t>::iterator place_among_idle;
  };

  Key key_after(int adapter, std::span<const int32_t> earlier_pages, std::span<const int32_t> tokens) const;

  int64_t size_;
  int64_t held_ = 0;
  Prefix latest_prefix_ = 0;
  std::vector<Page> pages_{1};  // those that were ever taken; the rest have cost no memory yet
  std::vector<int32_t> blank_;
  std::list<int32_t> idle_;  // the longest idle first
  Index index_;
};

}  // namespace braid::inference
