#include "launch/cpus.h"

#include <cstring>
#include <memory>

#include <hwloc.h>

#include "base/error.h"
#include "base/log.h"

namespace braid::launch {
namespace {

using Topology = std::unique_ptr<hwloc_topology, decltype(&hwloc_topology_destroy)>;
using Bitmap = std::unique_ptr<hwloc_bitmap_s, decltype(&hwloc_bitmap_free)>;

Topology load_topology() {
  hwloc_topology_t handle = nullptr;
  if (hwloc_topology_init(&handle) != 0) throw RunError("hwloc cannot start: {}", std::strerror(errno));
  Topology topology(handle, hwloc_topology_destroy);
  if (hwloc_topology_load(handle) != 0) throw RunError("hwloc cannot read this machine: {}", std::strerror(errno));
  return topology;
}

std::vector<hwloc_obj_t> objects_of(const Topology& topology, hwloc_obj_type_t type) {
  std::vector<hwloc_obj_t> objects;
  hwloc_obj_t object = hwloc_get_next_obj_by_type(topology.get(), type, nullptr);
  while (object != nullptr) {
    objects.push_back(object);
    object = hwloc_get_next_obj_by_type(topology.get(), type, object);
  }
  return objects;
}

}  // namespace

Cpus read_cpus() {
  const Topology topology = load_topology();
  Cpus cpus;
  for (hwloc_obj_t package : objects_of(topology, HWLOC_OBJ_PACKAGE)) {
    if (const char* model = hwloc_obj_get_info_by_name(package, "CPUModel")) cpus.model = model;
    ++cpus.packages;
  }
  for (hwloc_obj_t node : objects_of(topology, HWLOC_OBJ_NUMANODE)) {
    cpus.numa_nodes.push_back(
        {.number = static_cast<int>(node->os_index),
         .cores = hwloc_get_nbobjs_inside_cpuset_by_type(topology.get(), node->cpuset, HWLOC_OBJ_CORE),
         .memory_bytes = static_cast<int64_t>(node->attr->numanode.local_memory)});
  }
  const Bitmap allowed(hwloc_bitmap_alloc_full(), hwloc_bitmap_free);
  hwloc_get_cpubind(topology.get(), allowed.get(), HWLOC_CPUBIND_THREAD);
  hwloc_obj_t previous = nullptr;
  for (hwloc_obj_t thread : objects_of(topology, HWLOC_OBJ_PU)) {
    if (hwloc_bitmap_isset(allowed.get(), thread->os_index) == 0) continue;
    hwloc_obj_t core = hwloc_get_ancestor_obj_by_type(topology.get(), HWLOC_OBJ_CORE, thread);
    if (core == nullptr || core != previous) cpus.cores.emplace_back();
    cpus.cores.back().push_back(static_cast<int>(thread->os_index));
    previous = core;
  }
  return cpus;
}

std::vector<Core> share_of_cores(const std::vector<Core>& cores, int index, int count) {
  if (std::ssize(cores) >= count) {
    const auto first = cores.begin() + std::ssize(cores) * index / count;
    return {first, first + std::ssize(cores) / count};
  }
  const Core& core = cores[index % cores.size()];
  return {{core[index / cores.size() % core.size()]}};
}

void pin_process(const std::vector<Core>& cores) {
  const Bitmap wanted(hwloc_bitmap_alloc(), hwloc_bitmap_free);
  for (const Core& core : cores) {
    for (const int thread : core) hwloc_bitmap_set(wanted.get(), thread);
  }
  if (hwloc_set_cpubind(load_topology().get(), wanted.get(), HWLOC_CPUBIND_PROCESS) != 0) {
    log::warn("ranks cannot be pinned to their cores here: {}", std::strerror(errno));
  }
}

}  // namespace braid::launch
