#include "base/memory.h"

#include <map>

#include <gtest/gtest.h>
#include <unistd.h>

namespace braid {
namespace {

int64_t usable_with(const std::map<std::string, std::string>& files) {
  const StagedFolder root(Path(testing::TempDir()) / fmt::format("braid-cgroup-{}", getpid()));
  std::map<std::string, std::string> all{{"proc/meminfo", "MemTotal:    1000 kB\nMemFree: 5 kB\n"}};
  all.insert(files.begin(), files.end());
  for (const auto& [name, text] : all) {
    std::filesystem::create_directories((root.path() / name).parent_path());
    write_file_atomically(root.path() / name, text);
  }
  return usable_memory_bytes(root.path());
}

TEST(UsableMemory, IsTheLeastOfTheRamAndEveryControlGroupAbove) {
  EXPECT_EQ(usable_with({}), 1'024'000);
  EXPECT_EQ(usable_with({{"proc/self/cgroup", "0::/\n"}, {"sys/fs/cgroup/memory.max", "max\n"}}), 1'024'000);
  EXPECT_EQ(usable_with({{"proc/self/cgroup", "0::/job/step\n"},
                         {"sys/fs/cgroup/job/step/memory.max", "9000\n"},
                         {"sys/fs/cgroup/job/memory.max", "5000\n"},
                         {"sys/fs/cgroup/other/memory.max", "10\n"}}),
            5000);
  EXPECT_EQ(usable_with({{"proc/self/cgroup", "5:cpu:/\n4:memory:/docker/abc\n0::/\n"},
                         {"sys/fs/cgroup/memory/memory.limit_in_bytes", "7000\n"}}),
            7000);
}

}  // namespace
}  // namespace braid
