#pragma once

#include <string>

#include "base/json_fwd.h"

namespace braid::plan {

// All that the planner knows of hardware; docs/planning.md lists the fields. Rates are those that one rank achieves, in
// a second.
struct Machine {
  std::string name;
  std::string device = "cpu";      // or gpu
  std::string precision = "fp32";  // what auto is
  bool is_mi300x = false;          // known only by a card's name, and so in no file
  int64_t compute_capability = 0;  // 90 for sm_90; 0 if it is not known
  int64_t nodes = 1;
  int64_t ranks_per_node = 1;

  int64_t gpu_memory_bytes = 0;
  int64_t host_memory_bytes = 0;  // a node's
  int64_t disk_bytes = 0;         // a node's, free for offloading
  // What a rank holds with no model: libraries, stacks and workspaces.
  int64_t host_runtime_bytes = 0;
  int64_t gpu_runtime_bytes = 0;
  int64_t meeting_bytes = 0;         // more of the host's, for one of several ranks
  int64_t generated_code_bytes = 0;  // that it may gain, as GEMMs meet new shapes

  double fp32_flops = 0;
  double half_precision_flops = 0;
  double launch_seconds = 0;
  double memory_bandwidth = 0;
  double host_bandwidth = 0;
  double bus_bandwidth = 0;  // between the device and the host
  double node_bandwidth = 0;
  double network_bandwidth = 0;
  double disk_read_bandwidth = 0;  // these two are the node's
  double disk_write_bandwidth = 0;

  bool on_cpu() const { return device == "cpu"; }
  Json to_json() const;
  // A field that is missing, unknown or out of range is an InputError that starts with `origin`.
  static Machine from_json(const Json& fields, const std::string& origin);
};

// By a name such as 8xH100, 2x4xL40S or laptop, or from a JSON file.
Machine described_machine(const std::string& description);

}  // namespace braid::plan
