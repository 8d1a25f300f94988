#pragma once

#include <string>
#include <vector>

namespace braid::cli {

struct Check {
  std::string name;
  bool works;
  std::string reason;
};

// These run real checks: each kernel is compared with its portable implementation, and data is sent through each I/O
// path.
std::vector<Check> check_kernels();
std::vector<Check> check_io();

}  // namespace braid::cli
