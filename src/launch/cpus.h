#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace braid::launch {

// The OS indices of one core's hardware threads.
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
  std::vector<Core> cores;  // the cores that this process may run on, in topology order
};

// Reads the topology with hwloc, so HWLOC_XMLFILE or HWLOC_SYNTHETIC can simulate another machine.
Cpus read_cpus();

// Returns share `index` of `count` equal shares: whole cores if there are enough, and otherwise one hardware thread.
std::vector<Core> share_of_cores(const std::vector<Core>& cores, int index, int count);

// Pins every thread of this process to `cores`, including threads that start later.
void pin_process(const std::vector<Core>& cores);

}  // namespace braid::launch
