#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace braid::launch {

// The system's numbers of a core's hardware threads.
using Core = std::vector<int>;

struct NumaNode {
  int number;
  int cores;
  int64_t memory_bytes;
};

struct Cpus {
  std::string model;
  int packages = 0;
  std::vector<NumaNode> numa_nodes;
  std::vector<Core> cores;  // those that this process may run on, with neighbours together
};

// By hwloc, so HWLOC_XMLFILE or HWLOC_SYNTHETIC puts another machine in this one's place.
Cpus read_cpus();

// One of `count` equal shares: whole cores if there are enough, and else a hardware thread.
std::vector<Core> share_of_cores(const std::vector<Core>& cores, int index, int count);

// Every thread of this process, and those that they start.
void pin_process(const std::vector<Core>& cores);

}  // namespace braid::launch
