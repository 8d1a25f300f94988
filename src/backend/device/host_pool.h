#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <mutex>
#include <set>
#include <unordered_map>

namespace braid::ops {

// A caching allocator for host memory, so that a step does not repeat the page faults of earlier ones. Blocks are cut
// from large regions by best fit and merged when freed, since token counts, and so sizes, change all the time.
class HostPool {
 public:
  // The pool uses huge pages, so this much is resident beyond the blocks even without fragmentation.
  static constexpr int64_t kRoundingBytes = 4 << 20;

  // The pool behind every CPU tensor, once install() has run.
  static HostPool& global();
  static void install();

  void* allocate(int64_t bytes);
  void release(void* block);

  // Above this many resident bytes, idle pages go back to the OS, so that fragmentation cannot break a memory limit.
  void set_resident_limit(int64_t bytes);

  // For tests: fills each block with NaN as it is freed, to expose reads of uninitialised or freed memory.
  void poison_released_blocks(bool poison) { poison_ = poison; }

  int64_t regions() const { return regions_; }  // how often it has asked the system for memory

 private:
  void update_page_counts(char* block, int64_t bytes, int change);
  void release_idle_pages();
  void add_region(int64_t bytes);
  void merge_free(char* begin, int64_t bytes);
  void mark_free(char* block, int64_t bytes);
  int64_t take_free(char* block);

  std::mutex mutex_;
  std::map<char*, int64_t> free_by_address_;
  std::set<std::pair<int64_t, char*>> free_by_size_;
  std::unordered_map<void*, int64_t> used_;
  // The resident huge pages: those in use, with their number of blocks, and the idle ones.
  std::unordered_map<char*, int> blocks_on_page_;
  std::set<char*> idle_pages_;
  int64_t max_resident_bytes_ = std::numeric_limits<int64_t>::max();
  char* end_ = nullptr;
  int64_t regions_ = 0;
  bool poison_ = false;
};

}  // namespace braid::ops
