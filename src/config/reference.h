#pragma once

#include "config/option_table.h"

namespace braid::config {

// Returns an option's help text, with its choices and default.
std::string describe(const Option& option);

// Returns the contents of docs/options.md.
std::string reference_page();

}  // namespace braid::config
