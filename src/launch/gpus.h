#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/files.h"
#include "config/options.h"

namespace braid::launch {

constexpr std::string_view kMi300x = "AMD Instinct MI300X";

enum class GpuLink { pcie, nvlink, xgmi };

struct Gpu {
  std::string name;
  int64_t memory_bytes = 0;
  std::vector<GpuLink> links;  // to each of the machine's GPUs; its own entry means nothing
};

// What the drivers see, whether or not this LibTorch can use it: NVIDIA's through NVML, loaded if it is there, or else
// AMD's through the kernel's KFD topology.
std::vector<Gpu> read_gpus();
std::vector<Gpu> read_amd_gpus(const Path& sysfs);

// The slowest kind of link between any two.
GpuLink interconnect(const std::vector<Gpu>& gpus);

struct GpuJob {
  int ranks_on_node = 1;
  bool one_node = true;
  bool shards = false;
  bool allow_partial_xgmi = false;
};

GpuJob gpu_job(const config::Options& options, int ranks_on_node, bool one_node);

// Variables for NCCL and the allocator. An InputError if the job would shard over part of an MI300X mesh.
std::map<std::string, std::string> gpu_hints(const std::vector<Gpu>& gpus, const GpuJob& job);

// Sets those that the user has not.
void apply_hints(const std::map<std::string, std::string>& hints);

}  // namespace braid::launch
