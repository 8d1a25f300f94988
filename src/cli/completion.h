#pragma once

#include <span>

#include "cli/arguments.h"

namespace braid::cli {

// Returns the tab-completion script for bash, zsh or fish.
std::string completion_script(std::string_view shell, std::span<const CommandEntry> commands);

}  // namespace braid::cli
