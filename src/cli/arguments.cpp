#include "cli/arguments.h"

#include <CLI/CLI.hpp>

#include "config/recipes.h"
#include "config/reference.h"
#include "config/yaml.h"
#include "core/error.h"

namespace braid::cli {
namespace {

CLI::Option* add_flag(CLI::App& app, const Option& option, std::string_view area) {
  CLI::Option* flag = app.add_option(option.flag())->description(describe(option))->group(std::string(area));
  flag->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)->option_text(option.is_switch() ? " " : "VALUE");
  if (option.is_switch()) flag->expected(0, 1)->default_str("true");
  if (option.is_list()) flag->expected(1, -1)->allow_extra_args();
  return flag;
}

}  // namespace

std::optional<Settings> parse_arguments(const CommandEntry& entry, std::span<const std::string> words) {
  CLI::App app(std::string(entry.summary), fmt::format("braid {}", entry.name));
  app.allow_extras();
  std::string operand;
  const bool takes_file = (entry.command & kTrain) != 0;
  const std::string named_option = entry.command == kDownload ? "model" : entry.command == kRecipes ? "recipe" : "";
  if (takes_file) {
    app.add_option(
        "CONFIG.yaml", operand,
        entry.command == kInit ? "The file to write; braid.yaml if none" : "A file of options; flags beat it");
  }
  if (!named_option.empty()) app.add_option("NAME", operand, "The same as --" + named_option);

  std::vector<std::pair<const Option*, CLI::Option*>> flags;
  for (const OptionArea& area : option_table()) {
    for (const Option& option : area.options) {
      if ((option.commands & entry.command) != 0) flags.emplace_back(&option, add_flag(app, option, area.name));
    }
  }

  // CLI11 takes the words in reverse, and knows each flag by its spelling with dashes.
  std::vector<std::string> reversed(words.rbegin(), words.rend());
  for (std::string& word : reversed) {
    const size_t name_end = std::min(word.find('='), word.size());
    if (word.starts_with("--") && word.find(' ') >= name_end) std::replace(&word[0], &word[name_end], '_', '-');
  }
  // The config comes first, or a list or a switch before it would take it for a value.
  std::ranges::stable_partition(reversed, [&](const std::string& word) {
    return !takes_file || word.starts_with("--") || !(word.ends_with(".yaml") || word.ends_with(".yml"));
  });
  try {
    app.parse(reversed);
  } catch (const CLI::CallForHelp&) {
    fmt::print("{}", app.help());
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    throw InputError("{}", error.what());
  }
  for (const std::string& extra : app.remaining()) {
    if (extra.starts_with("--")) find_option(extra.substr(2, extra.find('=') - 2), entry.command, extra);
    throw InputError("unexpected argument '{}'; see braid {} --help", extra, entry.name);
  }

  Settings settings(entry.command);
  if (!operand.empty() && takes_file)
    entry.command == kInit ? settings.set_file(operand) : read_yaml(operand, settings);
  if (!operand.empty() && !takes_file)
    settings.set(find_option(named_option, entry.command, "NAME"), {operand}, "NAME");
  for (const auto& [option, flag] : flags) {
    if (flag->count() == 0) continue;
    std::vector<std::string> values = flag->results();
    if (option->is_switch() && values.back().empty()) values = {"true"};
    settings.set(*option, values, option->flag());
  }
  if (takes_file) apply_recipe(settings);
  return settings;
}

}  // namespace braid::cli
