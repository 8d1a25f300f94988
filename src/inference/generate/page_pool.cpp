#include "inference/generate/page_pool.h"

#include <algorithm>
#include <ranges>

#include "base/error.h"

namespace braid::inference {

int32_t PagePool::take() {
  expect(available() > 0, "a page is taken only if there is one");
  if (blank_.empty() && std::ssize(pages_) <= size_) {
    blank_.push_back(static_cast<int32_t>(pages_.size()));
    pages_.emplace_back();
  } else if (blank_.empty()) {
    index_.erase(*pages_[idle_.front()].entry);
    blank_.push_back(idle_.front());
    idle_.pop_front();
  }
  const int32_t page = blank_.back();
  blank_.pop_back();
  pages_[page] = {.holders = 1};
  ++held_;
  return page;
}

std::vector<int32_t> PagePool::take_known(int adapter, std::span<const int32_t> tokens) {
  std::vector<int32_t> known;
  while (std::ssize(known) < std::ssize(tokens) / kPageTokens) {
    const auto found = index_.find(key_after(adapter, known, tokens));
    if (found == index_.end()) break;
    Page& page = pages_[known.emplace_back(found->second)];
    if (page.holders++ > 0) continue;
    idle_.erase(page.place_among_idle);
    ++held_;
  }
  return known;
}

void PagePool::release(std::span<const int32_t> pages) {
  // A sequence's end goes first: without its start it could not be found.
  for (const int32_t number : pages | std::views::reverse) {
    Page& page = pages_[number];
    if (--page.holders > 0) continue;
    --held_;
    if (page.entry) {
      page.place_among_idle = idle_.insert(idle_.end(), number);
    } else {
      blank_.push_back(number);
    }
  }
}

void PagePool::publish(int adapter, std::span<const int32_t> pages, std::span<const int32_t> tokens) {
  const auto [entry, is_new] = index_.emplace(key_after(adapter, pages.first(pages.size() - 1), tokens), pages.back());
  Page& page = pages_[pages.back()];
  page.prefix = is_new ? ++latest_prefix_ : pages_[entry->second].prefix;
  if (is_new) page.entry = entry;
}

PagePool::Key PagePool::key_after(int adapter, std::span<const int32_t> earlier_pages,
                                  std::span<const int32_t> tokens) const {
  // Each adapter gives the same tokens other keys and values.
  Key key{earlier_pages.empty() ? -adapter : pages_[earlier_pages.back()].prefix, {}};
  std::ranges::copy(tokens.subspan(earlier_pages.size() * kPageTokens, kPageTokens), key.second.begin());
  return key;
}

}  // namespace braid::inference
