#include "inference/generate/page_pool.h"

#include <algorithm>
#include <ranges>

#include "base/error.h"

namespace braid::inference {

int32_t PagePool::allocate() {
  expect(available() > 0, "a page is taken only if there is one");
  if (free_.empty() && std::ssize(pages_) <= size_) {
    free_.push_back(static_cast<int32_t>(pages_.size()));
    pages_.emplace_back();
  } else if (free_.empty()) {
    index_.erase(*pages_[evictable_.front()].entry);
    free_.push_back(evictable_.front());
    evictable_.pop_front();
  }
  const int32_t page = free_.back();
  free_.pop_back();
  pages_[page] = {.ref_count = 1};
  ++held_;
  return page;
}

std::vector<int32_t> PagePool::acquire_cached_prefix(int adapter, std::span<const int32_t> tokens) {
  std::vector<int32_t> cached;
  while (std::ssize(cached) < std::ssize(tokens) / kPageTokens) {
    const auto found = index_.find(key_after(adapter, cached, tokens));
    if (found == index_.end()) break;
    cached.push_back(found->second);
    Page& page = pages_[found->second];
    ++page.ref_count;
    if (page.ref_count > 1) continue;
    evictable_.erase(page.lru_position);
    ++held_;
  }
  return cached;
}

void PagePool::release(std::span<const int32_t> pages) {
  // Release in reverse, so that a sequence's end is evicted first. Without its start, it could not be looked up.
  for (const int32_t number : pages | std::views::reverse) {
    Page& page = pages_[number];
    --page.ref_count;
    if (page.ref_count > 0) continue;
    --held_;
    if (page.entry) {
      page.lru_position = evictable_.insert(evictable_.end(), number);
    } else {
      free_.push_back(number);
    }
  }
}

void PagePool::cache_full_page(int adapter, std::span<const int32_t> pages, std::span<const int32_t> tokens) {
  const auto [entry, is_new] = index_.emplace(key_after(adapter, pages.first(pages.size() - 1), tokens), pages.back());
  Page& page = pages_[pages.back()];
  if (is_new) {
    page.prefix = ++last_prefix_id_;
    page.entry = entry;
  } else {
    page.prefix = pages_[entry->second].prefix;
  }
}

PagePool::Key PagePool::key_after(int adapter, std::span<const int32_t> earlier_pages,
                                  std::span<const int32_t> tokens) const {
  // The same tokens have different keys and values under each adapter, so each adapter has its own root prefix.
  Key key{earlier_pages.empty() ? -adapter : pages_[earlier_pages.back()].prefix, {}};
  const std::span<const int32_t> rest = tokens.subspan(earlier_pages.size() * kPageTokens);
  // A page that ends in a view's first tokens also needs the next few, to know which image that is.
  size_t count = kPageTokens;
  while (count < std::min(rest.size(), key.second.size()) && is_image_token(rest[count - 1]) &&
         is_image_token(rest[count]))
    ++count;
  std::ranges::copy(rest.first(count), key.second.begin());
  return key;
}

}  // namespace braid::inference
