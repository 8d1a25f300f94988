#pragma once

#include "train/rewards/child.h"

namespace braid::train {

// A script of Braid's that drives another project's Python client, in the Python that BRAID_PYTHON names.
class PythonClient {
 public:
  explicit PythonClient(std::string_view script);

  // Returns the script's reply. If that is {"refused": TEXT} it throws an InputError, and if it is {"failed": TEXT},
  // late or missing, a RunError. Throws Interrupted once `should_stop` is true.
  Json ask(const Json& request, double timeout_seconds, const std::function<bool()>& should_stop);

 private:
  Subprocess child_;
};

}  // namespace braid::train
