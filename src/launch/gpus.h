#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/files.h"

namespace braid::launch {

constexpr std::string_view kMi300x = "AMD Instinct MI300X";

enum class GpuLink { pcie, nvlink, xgmi };

struct Gpu {
  std::string name;
  int64_t memory_bytes = 0;
  std::vector<GpuLink> links;  // the link to each GPU of the machine; the entry for this GPU is meaningless
};

// Lists the GPUs that the drivers see, even if this LibTorch build cannot use them. NVIDIA's come from NVML, which is
// loaded if it is installed. If there are none, AMD's come from the Linux KFD topology.
std::vector<Gpu> read_gpus();
std::vector<Gpu> read_amd_gpus(const Path& sysfs);

// Returns the slowest kind of link between any two GPUs.
GpuLink interconnect(const std::vector<Gpu>& gpus);

struct GpuJob {
  int ranks_on_node = 1;
  bool one_node = true;
  bool shards = false;
  bool allow_partial_xgmi = false;
};

// Returns recommended environment variables for NCCL and the CUDA allocator. Throws InputError if the job would shard
// over part of an MI300X mesh, unless allow_partial_xgmi is set.
std::map<std::string, std::string> gpu_env_defaults(const std::vector<Gpu>& gpus, const GpuJob& job);

// Sets each of these environment variables unless the user has set it.
void apply_env_defaults(const std::map<std::string, std::string>& hints);

}  // namespace braid::launch
