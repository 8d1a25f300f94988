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
  std::string_view operand{};  // the option that words with no flag give
};

// The settings from the words after the command's name, and from the files that they name. Nothing if they asked
// for help, which has then been printed.
std::optional<config::Settings> parse_arguments(const CommandEntry& entry, const std::vector<std::string>& words,
                                                const config::CountRanks& count_ranks);

}  // namespace braid::cli
