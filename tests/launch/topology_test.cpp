#include <fstream>

#include <gtest/gtest.h>
#include <unistd.h>

#include "base/error.h"
#include "launch/cpus.h"
#include "launch/gpus.h"

namespace braid::launch {
namespace {

// A model-written /sys in the kernel's KFD format: two CPUs, and GPUs that each hang on one of them by PCIe.
std::vector<Gpu> amd_machine(int gpus, int device_id, int target, bool meshed) {
  const StagedFolder sysfs(testing::TempDir() + "braid-sysfs-" + std::to_string(getpid()));
  const auto describe = [&](const std::string& folder, const std::string& properties) {
    const Path path = sysfs.path() / "class/kfd/kfd/topology/nodes" / folder;
    std::filesystem::create_directories(path);
    std::ofstream(path / "properties") << properties;
  };
  for (const char* cpu : {"0", "1"}) describe(cpu, "cpu_cores_count 96\nsimd_count 0\n");
  for (int node = 2; node < 2 + gpus; ++node) {
    describe(
        std::to_string(node),
        fmt::format(
            "cpu_cores_count 0\nsimd_count 1216\nhive_id 14256183498623456789\ngfx_target_version {}\ndevice_id {}\n",
            target, device_id));
    describe(fmt::format("{}/mem_banks/0", node), "heap_type 1\nsize_in_bytes 206141652992\n");
    describe(fmt::format("{}/io_links/0", node), fmt::format("type 2\nnode_from {}\nnode_to {}\n", node, node % 2));
    for (int other = 2, link = 1; meshed && other < 2 + gpus; ++other) {
      if (other != node)
        describe(fmt::format("{}/io_links/{}", node, link++),
                 fmt::format("type 11\nnode_from {}\nnode_to {}\n", node, other));
    }
  }
  return read_amd_gpus(sysfs.path());
}

std::vector<Gpu> nvidia_pair(GpuLink link) {
  return std::vector(2, Gpu{"NVIDIA A100", 1, {link, link}});
}

TEST(Gpus, AmdsAreReadFromSysfs) {
  const std::vector<Gpu> mesh = amd_machine(8, 0x74a1, 90402, true);
  ASSERT_EQ(mesh.size(), 8);
  EXPECT_EQ(mesh[7].name, "AMD Instinct MI300X");
  EXPECT_EQ(mesh[7].memory_bytes, 206141652992);
  EXPECT_EQ(interconnect(mesh), GpuLink::xgmi);

  const std::vector<Gpu> cards = amd_machine(2, 0x740f, 90010, false);
  EXPECT_EQ(cards.at(1).name, "AMD gfx90a");
  EXPECT_EQ(interconnect(cards), GpuLink::pcie);
}

TEST(Hints, ShardingTakesOneMi300xOrAll) {
  const std::vector<Gpu> mesh = amd_machine(8, 0x74a1, 90402, true);
  for (int ranks = 1; ranks <= 8; ++ranks) {
    const bool partial = ranks > 1 && ranks < 8;
    EXPECT_NO_THROW(gpu_env_defaults(mesh, {ranks, true, !partial}));
    EXPECT_EQ(gpu_env_defaults(mesh, {ranks, true, true, true}).contains("NCCL_MIN_NCHANNELS"), partial);
  }
  for (const int ranks : {2, 4, 7}) EXPECT_THROW(gpu_env_defaults(mesh, {ranks, true, true}), InputError);
  EXPECT_NO_THROW(gpu_env_defaults(amd_machine(8, 0x740f, 90010, true), {4, true, true}));
}

TEST(Hints, FollowTheLinksAndTheNodes) {
  EXPECT_TRUE(gpu_env_defaults(nvidia_pair(GpuLink::nvlink), {}).contains("NCCL_NVLS_ENABLE"));
  EXPECT_FALSE(gpu_env_defaults(nvidia_pair(GpuLink::pcie), {}).contains("NCCL_NVLS_ENABLE"));
  EXPECT_TRUE(gpu_env_defaults(nvidia_pair(GpuLink::pcie), {.one_node = true}).contains("NCCL_IB_DISABLE"));
  EXPECT_FALSE(gpu_env_defaults(nvidia_pair(GpuLink::pcie), {.one_node = false}).contains("NCCL_IB_DISABLE"));
}

TEST(Cores, AreSharedWholeAndEquallyWhileThereAreEnough) {
  const std::vector<Core> cores{{0, 5}, {1, 6}, {2, 7}, {3, 8}, {4, 9}};
  EXPECT_EQ(share_of_cores(cores, 0, 2), (std::vector<Core>{{0, 5}, {1, 6}}));
  EXPECT_EQ(share_of_cores(cores, 1, 2), (std::vector<Core>{{2, 7}, {3, 8}}));
  EXPECT_EQ(share_of_cores(cores, 6, 10), (std::vector<Core>{{6}}));
  EXPECT_EQ(share_of_cores(cores, 10, 11), (std::vector<Core>{{0}}));
}

}  // namespace
}  // namespace braid::launch
