#pragma once

#include <string>

#include "base/json_fwd.h"

namespace braid::plan {

// All that the planner knows about hardware; docs/planning.md lists the fields. FLOP/s and bandwidths (bytes a second)
// are what one rank achieves.
struct Machine {
  std::string name;
  std::string device = "cpu";      // or gpu
  std::string precision = "fp32";  // what `precision: auto` resolves to
  bool is_mi300x = false;          // set from a card's name, and never read from or written to JSON
  int64_t compute_capability = 0;  // 90 for sm_90; 0 if it is not known
  int64_t nodes = 1;
  int64_t ranks_per_node = 1;

  int64_t gpu_memory_bytes = 0;
  int64_t host_memory_bytes = 0;  // per node
  int64_t disk_bytes = 0;         // per node, free for offloading
  // What a rank holds with no model: libraries, stacks and workspaces.
  int64_t host_runtime_bytes = 0;
  int64_t gpu_runtime_bytes = 0;
  int64_t meeting_bytes = 0;         // extra host memory for communicating with other ranks
  int64_t generated_code_bytes = 0;  // the most that JIT code can grow by, as GEMMs meet new shapes

  double fp32_flops = 0;
  double narrow_flops = 0;
  double launch_seconds = 0;
  double memory_bandwidth = 0;
  double host_bandwidth = 0;
  double bus_bandwidth = 0;  // between the device and the host
  double node_bandwidth = 0;
  double network_bandwidth = 0;
  double disk_read_bandwidth = 0;  // both disk bandwidths are per node
  double disk_write_bandwidth = 0;

  bool on_cpu() const { return device == "cpu"; }
  Json to_json() const;
  // A field that is missing, unknown or out of range is an InputError that starts with `origin`.
  static Machine from_json(const Json& fields, const std::string& origin);
};

// Returns the machine that `description` gives: a name such as 8xH100, 2x4xL40S or laptop, or the path of a JSON file.
Machine described_machine(const std::string& description);

}  // namespace braid::plan
