#pragma once

#include "config/option_table.h"

namespace braid::config {

// An option's help, with its choices and default.
std::string describe(const Option& option);

// docs/options.md.
std::string reference_page();

}  // namespace braid::config
