#include "backend/device/host_pool.h"

#include <cstring>

#include <gtest/gtest.h>

#include "base/memory.h"
#include "base/random.h"

namespace braid::ops {
namespace {

TEST(HostPool, BlocksNeverOverlapAndFreedOnesMerge) {
  constexpr int64_t kWhole = 64 << 20;
  HostPool pool;
  pool.release(pool.allocate(kWhole));
  const RandomKey random(0);
  std::map<char*, int64_t> live;
  for (uint64_t i = 0; i < 5000; ++i) {
    if (live.size() > 40) {
      const auto victim = std::next(live.begin(), random.bits(2 * i) % live.size());
      pool.release(live.extract(victim).key());
    }
    const int64_t bytes = 1 + random.bits(2 * i + 1) % 500'000;
    char* block = static_cast<char*>(pool.allocate(bytes));
    ASSERT_EQ(reinterpret_cast<uintptr_t>(block) % 64, 0);
    const auto after = live.lower_bound(block);
    ASSERT_TRUE(after == live.end() || block + bytes <= after->first);
    ASSERT_TRUE(after == live.begin() || std::prev(after)->first + std::prev(after)->second <= block);
    live[block] = bytes;
  }
  for (const auto& [block, bytes] : live) pool.release(block);
  pool.release(pool.allocate(kWhole));
  EXPECT_EQ(pool.regions(), 1);
}

TEST(HostPool, GapsDoNotTakeItPastItsBudget) {
  constexpr int64_t kBlock = 8 << 20;
  HostPool pool;
  pool.set_resident_limit(10 * kBlock);
  const int64_t before = resident_bytes();
  const auto touched = [&](int64_t bytes) { return std::memset(pool.allocate(bytes), 1, bytes); };
  std::vector<void*> blocks(10);
  for (void*& block : blocks) block = touched(kBlock);
  for (size_t i = 0; i < blocks.size(); i += 2) pool.release(blocks[i]);
  touched(5 * kBlock);
  EXPECT_LT(resident_bytes() - before, 11 * kBlock);
  for (size_t i = 1; i < blocks.size(); i += 2)
    EXPECT_EQ(std::count(static_cast<char*>(blocks[i]), static_cast<char*>(blocks[i]) + kBlock, 1), kBlock);
}

}  // namespace
}  // namespace braid::ops
