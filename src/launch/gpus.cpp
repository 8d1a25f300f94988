#include "launch/gpus.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>

#include <dlfcn.h>

#include "base/error.h"

namespace braid::launch {
namespace {

// Calls NVML's functions, which return 0 on success, by name. Its header ships only with the CUDA toolkit, so this file
// defines the few constants that it needs.
class Nvml {
 public:
  // The library is never unloaded, because the CUDA runtime may share it.
  Nvml() : library_(dlopen("libnvidia-ml.so.1", RTLD_NOW)) {}

  template <typename... Arguments>
  bool call(const char* name, Arguments... arguments) const {
    void* function = library_ != nullptr ? dlsym(library_, name) : nullptr;
    return function != nullptr && reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) == 0;
  }

 private:
  void* library_;
};

std::vector<Gpu> read_nvidia_gpus() {
  constexpr int kNvlinkCapability = 2;
  const Nvml nvml;
  unsigned count = 0;
  if (!nvml.call("nvmlInit_v2") || !nvml.call("nvmlDeviceGetCount_v2", &count)) return {};
  std::vector<void*> handles;
  for (unsigned index = 0; index < count; ++index) {
    // A container may list GPUs that it cannot open.
    if (void* handle = nullptr; nvml.call("nvmlDeviceGetHandleByIndex_v2", index, &handle)) handles.push_back(handle);
  }
  std::vector<Gpu> gpus;
  for (void* handle : handles) {
    std::array<char, 96> name{};
    std::array<unsigned long long, 3> total_free_used{};
    nvml.call("nvmlDeviceGetName", handle, name.data(), static_cast<unsigned>(name.size()));
    nvml.call("nvmlDeviceGetMemoryInfo", handle, total_free_used.data());
    Gpu& gpu = gpus.emplace_back(name.data(), total_free_used[0]);
    for (void* other : handles) {
      int status = 0;
      const bool linked = nvml.call("nvmlDeviceGetP2PStatus", handle, other, kNvlinkCapability, &status) && status == 0;
      gpu.links.push_back(linked ? GpuLink::nvlink : GpuLink::pcie);
    }
  }
  nvml.call("nvmlShutdown");
  return gpus;
}

using KfdProperties = std::map<std::string, uint64_t>;

// KFD numbers its folders from 0, and each has a `properties` file of names and numbers. A hidden GPU's file reads as
// empty.
std::vector<KfdProperties> read_kfd_folders(const Path& parent) {
  std::vector<KfdProperties> all;
  for (std::error_code unreadable; std::filesystem::exists(parent / std::to_string(all.size()), unreadable);) {
    std::ifstream file(parent / std::to_string(all.size()) / "properties");
    KfdProperties& properties = all.emplace_back();
    for (std::string name; file >> name;) file >> properties[name];
  }
  return all;
}

std::string amd_name(KfdProperties& node) {
  constexpr std::array<uint64_t, 4> kMi300xIds{0x74a1, 0x74a9, 0x74b5, 0x74bd};
  if (std::ranges::count(kMi300xIds, node["device_id"]) > 0) return std::string(kMi300x);
  const uint64_t version = node["gfx_target_version"];
  return fmt::format("AMD gfx{}{:x}{:x}", version / 10000, version / 100 % 100, version % 100);
}

}  // namespace

std::vector<Gpu> read_amd_gpus(const Path& sysfs) {
  constexpr uint64_t kXgmiLink = 11;
  const Path folder = sysfs / "class/kfd/kfd/topology/nodes";
  std::vector<KfdProperties> nodes = read_kfd_folders(folder);
  std::map<uint64_t, size_t> gpu_of_node;
  for (size_t node = 0; node < nodes.size(); ++node) {
    if (nodes[node]["simd_count"] > 0) gpu_of_node.emplace(node, gpu_of_node.size());
  }
  std::vector<Gpu> gpus;
  for (const auto& [node, index] : gpu_of_node) {
    Gpu& gpu = gpus.emplace_back(amd_name(nodes[node]), 0, std::vector(gpu_of_node.size(), GpuLink::pcie));
    for (KfdProperties& bank : read_kfd_folders(folder / std::to_string(node) / "mem_banks"))
      gpu.memory_bytes += bank["size_in_bytes"];
    for (KfdProperties& link : read_kfd_folders(folder / std::to_string(node) / "io_links")) {
      if (link["type"] == kXgmiLink && gpu_of_node.contains(link["node_to"]))
        gpu.links[gpu_of_node[link["node_to"]]] = GpuLink::xgmi;
    }
  }
  return gpus;
}

std::vector<Gpu> read_gpus() {
  std::vector<Gpu> gpus = read_nvidia_gpus();
  return gpus.empty() ? read_amd_gpus("/sys") : gpus;
}

GpuLink interconnect(const std::vector<Gpu>& gpus) {
  for (size_t from = 0; from < gpus.size(); ++from) {
    for (size_t to = 0; to < gpus.size(); ++to) {
      if (from != to && gpus[from].links[to] == GpuLink::pcie) return GpuLink::pcie;
    }
  }
  return gpus.size() > 1 ? gpus[0].links[1] : GpuLink::pcie;
}

std::map<std::string, std::string> gpu_env_defaults(const std::vector<Gpu>& gpus, const GpuJob& job) {
  if (gpus.empty()) return {};
  std::map<std::string, std::string> hints{{"NCCL_P2P_DISABLE", "0"},
                                           {"PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True"}};
  if (interconnect(gpus) == GpuLink::nvlink) hints["NCCL_NVLS_ENABLE"] = "1";
  // This makes NCCL allocate its buffers when a communicator is created, where the planner measures them, and not in
  // the first step.
  hints["NCCL_RUNTIME_CONNECT"] = "0";
  if (job.one_node) hints["NCCL_IB_DISABLE"] = "1";
  if (gpus[0].name != kMi300x || !job.shards || job.ranks_on_node == 1 || job.ranks_on_node >= 8) return hints;
  if (!job.allow_partial_xgmi) {
    throw InputError(
        "eight MI300X form one xGMI mesh, so sharding over {} of them would use only {} of each GPU's 7 links. Use 1 "
        "or 8 on a node, or --allow-partial-xgmi",
        job.ranks_on_node, job.ranks_on_node - 1);
  }
  hints["NCCL_MIN_NCHANNELS"] = "32";
  return hints;
}

void apply_env_defaults(const std::map<std::string, std::string>& hints) {
  for (const auto& [name, value] : hints) {
    // LibTorch reads the allocator's settings under two names and prefers this one, which would hide the user's.
    if (name == "PYTORCH_CUDA_ALLOC_CONF" && std::getenv("PYTORCH_ALLOC_CONF") != nullptr) continue;
    setenv(name.c_str(), value.c_str(), 0);
  }
}

}  // namespace braid::launch
