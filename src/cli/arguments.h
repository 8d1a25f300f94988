#pragma once

#include <optional>

#include "cli/commands.h"
#include "config/gather.h"

namespace braid::cli {

struct CommandEntry {
  std::string_view name;
  config::Command command;
  std::string_view summary;
  ExitStatus (*run)(const config::Settings&);
  std::string_view operand{};  // the option that positional arguments set
};

// Returns the settings from the arguments after the command's name, and from the files that they name. For --help, it
// prints the help and returns nothing.
std::optional<config::Settings> parse_arguments(const CommandEntry& entry, const std::vector<std::string>& words,
                                                const config::CountRanks& count_ranks);

}  // namespace braid::cli
