#include "backend/disk/scratch_file.h"

#include <map>

#include <gtest/gtest.h>
#include <unistd.h>

#include "base/random.h"
#include "base/specs/buffers.h"

namespace braid::disk {
namespace {

// With the smallest buffers, so that most transfers use each several times.
struct Scratch : testing::Test {
  alignas(kDiskBlock) std::array<char, kDiskBlock * 2 * kDiskDepth> buffers{};
  ScratchFile file{testing::TempDir(), buffers};

  void write(int64_t offset, const std::string& bytes) {
    file.write(offset, std::ssize(bytes),
               [&](std::span<char> piece, int64_t before) { bytes.copy(piece.data(), piece.size(), before); });
  }
  std::string read(int64_t offset, int64_t count) {
    std::string bytes(count, '?');
    file.read(offset, count, [&](std::span<char> piece, int64_t before) { std::ranges::copy(piece, &bytes[before]); });
    return bytes;
  }
};

std::string drawn_bytes(RandomKey key, int64_t count) {
  std::string bytes(count, 0);
  for (int64_t i = 0; i < count; ++i) bytes[i] = static_cast<char>(key.bits(i));
  return bytes;
}

TEST_F(Scratch, GivesBackAnyRangeOfWhatWasWritten) {
  std::map<int64_t, std::string> written;
  for (uint64_t seed = 0; seed < 40; ++seed) {
    const std::string bytes = drawn_bytes(RandomKey(seed), 1 + RandomKey(seed).bits(0) % 100'000);
    const int64_t offset = file.extend(std::ssize(bytes));
    ASSERT_EQ(read(offset, std::ssize(bytes)), std::string(bytes.size(), 0));
    write(offset, written[offset] = bytes);
  }
  for (const auto& [offset, bytes] : written) {
    const int64_t begin = RandomKey(offset).bits(0) % bytes.size();
    const int64_t count = RandomKey(offset).bits(1) % (bytes.size() - begin + 1);
    EXPECT_EQ(read(offset + begin, count), bytes.substr(begin, count));
  }
}

TEST_F(Scratch, ReachesPastFourGibibytes) {
  const std::string bytes = drawn_bytes(RandomKey(0), 30'000);
  write(0, std::string(bytes.size(), 'x'));
  write(1L << 32, bytes);
  EXPECT_EQ(read(1L << 32, std::ssize(bytes)), bytes);
  EXPECT_EQ(read(0, 5), "xxxxx");
}

TEST_F(Scratch, FailsRatherThanGiveLess) {
  const int64_t offset = file.extend(100'000);
  ASSERT_EQ(ftruncate(file.descriptor(), 51'200), 0);
  EXPECT_THROW(read(offset, 100'000), RunError);
  EXPECT_EQ(read(offset, 20'000), std::string(20'000, 0));
}

}  // namespace
}  // namespace braid::disk
