#pragma once

#include <string>

#include "base/json_fwd.h"

namespace braid::cli {

// Reports this machine's hardware, and which kernels and I/O paths work on it. With `reasons`, each check also says
// why.
Json examine_machine(const std::string& version, bool reasons);

std::string format_report(const Json& report);

}  // namespace braid::cli
