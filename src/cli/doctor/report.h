#pragma once

#include <string>

#include "base/json_fwd.h"

namespace braid::cli {

// What this machine has, and what of Braid works on it. Only with `reasons` does it say why.
Json examine_machine(const std::string& version, bool reasons);

std::string report_in_words(const Json& report);

}  // namespace braid::cli
