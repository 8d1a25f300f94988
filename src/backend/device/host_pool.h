#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <mutex>
#include <set>
#include <unordered_map>

namespace braid::ops {

// Host memory that is kept once freed, so that a step pays for no page fault that an earlier one paid for. Blocks are
// cut from large regions by best fit and merged when freed, since row counts, and so sizes, change all the time.
class HostPool {
 public:
  // Pages are huge, so this much is resident beyond the blocks even with no gaps between them.
  static constexpr int64_t kRoundingBytes = 4 << 20;

  // The pool behind every CPU tensor, once install() has run.
  static HostPool& global();
  static void install();

  void* allocate(int64_t bytes);
  void release(void* block);

  // Past this many resident bytes, a page that is taken costs a free one. So gaps between blocks cannot break a limit.
  void keep_at_most(int64_t bytes);

  // For tests: a block is filled with NaN as it is freed, so that a read that comes too early or too late shows.
  void poison_released_blocks(bool poison) { poison_ = poison; }

  int64_t regions() const { return regions_; }  // how often it has asked the system for memory

 private:
  void count_users(char* block, int64_t bytes, int change);
  void give_back_excess();
  void add_region(int64_t bytes);
  void merge_free(char* begin, int64_t bytes);
  void mark_free(char* block, int64_t bytes);
  int64_t take_free(char* block);

  std::mutex mutex_;
  std::map<char*, int64_t> free_by_address_;
  std::set<std::pair<int64_t, char*>> free_by_size_;
  std::unordered_map<void*, int64_t> used_;
  // Of huge pages that are resident.
  std::unordered_map<char*, int> blocks_on_page_;
  std::set<char*> idle_pages_;
  int64_t most_resident_ = std::numeric_limits<int64_t>::max();
  char* end_ = nullptr;
  int64_t regions_ = 0;
  bool poison_ = false;
};

}  // namespace braid::ops
