// Finds options in the table, by name, area and command.

#include <algorithm>

#include "base/error.h"
#include "base/suggest.h"
#include "config/option_table.h"

namespace braid::config {

std::string Option::flag() const {
  std::string text = fmt::format("--{}", name);
  std::ranges::replace(text, '_', '-');
  return text;
}

const OptionArea& area_named(std::string_view name) {
  return *std::ranges::find(option_table(), name, &OptionArea::name);
}

std::vector<const Option*> options_of(Command command) {
  std::vector<const Option*> options;
  for (const OptionArea& area : option_table()) {
    for (const Option& option : area.options) {
      if ((option.commands & command) != 0) options.push_back(&option);
    }
  }
  return options;
}

const Option* option_if_any(std::string_view name, Command command) {
  const std::vector<const Option*> options = options_of(command);
  const auto found = std::ranges::find(options, with_underscores(name), &Option::name);
  return found == options.end() ? nullptr : *found;
}

const Option& find_option(std::string_view name, Command command, std::string_view origin) {
  if (const Option* option = option_if_any(name, command)) return *option;
  if (const Option* other = option_if_any(name, kAnyCommand))
    throw InputError("{}: {} has no effect on this command", origin, other->name);
  if (options_of(command).empty()) throw InputError("{}: this command takes no options", origin);
  const std::optional<std::string> nearest = nearest_name(with_underscores(name), option_names(command));
  if (!nearest) throw InputError("{}: no such option; --help lists them", origin);
  throw InputError("{}: no such option; the nearest is {} ({})", origin, *nearest,
                   option_if_any(*nearest, command)->flag());
}

std::vector<std::string> option_names(Command command) {
  std::vector<std::string> names;
  for (const Option* option : options_of(command)) names.emplace_back(option->name);
  return names;
}

std::string with_underscores(std::string_view name) {
  std::string text(name);
  std::ranges::replace(text, '-', '_');
  return text;
}

}  // namespace braid::config
