#include "backend/device/host_pool.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include <c10/core/CPUAllocator.h>
#include <sys/mman.h>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/log.h"

namespace braid::ops {
namespace {

constexpr int64_t kAlignment = 64;
constexpr int64_t kHugePage = 2 << 20;
constexpr int64_t kSmallestRegion = 8 * kHugePage;
// An address hint far from the OS's default mappings, so that the pool has room to grow.
constexpr uintptr_t kPreferredStart = uintptr_t{1} << 45;

char* page_of(char* address) {
  return address - std::bit_cast<uintptr_t>(address) % kHugePage;
}

class PoolAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    void* block = bytes == 0 ? nullptr : HostPool::global().allocate(static_cast<int64_t>(bytes));
    return {block, block, raw_deleter(), c10::kCPU};
  }
  c10::DeleterFnPtr raw_deleter() const override {
    return [](void* block) { HostPool::global().release(block); };
  }
  void copy_data(void* to, const void* from, size_t bytes) const override { default_copy_data(to, from, bytes); }
};

}  // namespace

HostPool& HostPool::global() {
  // Never destroyed: LibTorch's own statics may hold tensors until exit.
  static auto* pool = new HostPool;
  return *pool;
}

void HostPool::install() {
  static auto* allocator = new PoolAllocator;
  c10::SetCPUAllocator(allocator);
}

void* HostPool::allocate(int64_t bytes) {
  bytes = round_up(bytes, kAlignment);
  const std::scoped_lock lock(mutex_);
  if (free_by_size_.empty() || free_by_size_.rbegin()->first < bytes) add_region(bytes);
  char* block = free_by_size_.lower_bound({bytes, nullptr})->second;
  const int64_t spare = take_free(block) - bytes;
  if (spare > 0) mark_free(block + bytes, spare);
  used_[block] = bytes;
  update_page_counts(block, bytes, 1);
  release_idle_pages();
  return block;
}

void HostPool::release(void* block) {
  if (block == nullptr) return;
  const std::scoped_lock lock(mutex_);
  const int64_t bytes = used_.extract(block).mapped();
  if (poison_) std::memset(block, 0xFF, bytes);
  merge_free(static_cast<char*>(block), bytes);
  update_page_counts(static_cast<char*>(block), bytes, -1);
}

void HostPool::set_resident_limit(int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  max_resident_bytes_ = bytes;
  release_idle_pages();
}

void HostPool::update_page_counts(char* block, int64_t bytes, int change) {
  for (char* page = page_of(block); page < block + bytes; page += kHugePage) {
    idle_pages_.erase(page);
    int& blocks = blocks_on_page_[page];
    blocks += change;
    if (blocks > 0) continue;
    blocks_on_page_.erase(page);
    idle_pages_.insert(page);
  }
}

void HostPool::release_idle_pages() {
  while (!poison_ && !idle_pages_.empty() &&
         (std::ssize(blocks_on_page_) + std::ssize(idle_pages_)) * kHugePage > max_resident_bytes_)
    madvise(idle_pages_.extract(std::prev(idle_pages_.end())).value(), kHugePage, MADV_DONTNEED);
}

void HostPool::add_region(int64_t bytes) {
  bytes = round_up(std::max(bytes, kSmallestRegion), kHugePage);
  // Each region is requested right after the last, so that free blocks merge across regions.
  void* wanted = end_ != nullptr ? end_ : std::bit_cast<void*>(kPreferredStart);
  // Maps one extra huge page, since a mapping that lands elsewhere may not be aligned to one.
  void* mapped = mmap(wanted, bytes + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) throw RunError("out of memory: the system refused {} more", log::bytes(bytes));
  char* region = page_of(static_cast<char*>(mapped) + kHugePage - 1);
  end_ = region + bytes;
  munmap(end_, static_cast<char*>(mapped) + bytes + kHugePage - end_);
  madvise(region, bytes, MADV_HUGEPAGE);
  ++regions_;
  merge_free(region, bytes);
}

void HostPool::merge_free(char* begin, int64_t bytes) {
  if (free_by_address_.contains(begin + bytes)) bytes += take_free(begin + bytes);
  if (auto before = free_by_address_.lower_bound(begin); before != free_by_address_.begin()) {
    --before;
    if (before->first + before->second == begin) {
      begin = before->first;
      bytes += take_free(begin);
    }
  }
  mark_free(begin, bytes);
}

void HostPool::mark_free(char* block, int64_t bytes) {
  free_by_address_.emplace(block, bytes);
  free_by_size_.emplace(bytes, block);
}

int64_t HostPool::take_free(char* block) {
  const int64_t bytes = free_by_address_.extract(block).mapped();
  free_by_size_.erase({bytes, block});
  return bytes;
}

}  // namespace braid::ops
