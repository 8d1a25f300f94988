#pragma once

#include <string>
#include <vector>

namespace braid::cli {

struct Check {
  std::string name;
  bool works;
  std::string reason;
};

// Each is tried here and now: a kernel against its portable form, and a path by sending something down it.
std::vector<Check> check_kernels();
std::vector<Check> check_io();

}  // namespace braid::cli
