#pragma once

#include <optional>

#include "cli/commands.h"
#include "config/gather.h"

namespace braid::cli {

struct CommandEntry {
  std::string_view name;
  Command command;
  std::string_view summary;
  ExitStatus (*run)(const Settings&);
  std::string_view operand{};  // the option that words with no flag give
};

// The settings from the words after the command's name, and from the files that they name. Nothing if they asked
// for help, which has then been printed.
std::optional<Settings> parse_arguments(const CommandEntry& entry, const std::vector<std::string>& words,
                                        const CountRanks& count_ranks);

}  // namespace braid::cli
