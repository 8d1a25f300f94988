#include "cli/arguments.h"

#include <CLI/CLI.hpp>

#include "config/reference.h"

namespace braid::cli {
namespace {

CLI::Option* add_flag(CLI::App& app, const Option& option, std::string_view area) {
  CLI::Option* flag = app.add_option(option.flag())->description(describe(option))->group(std::string(area));
  flag->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)->option_text(option.is_switch() ? " " : "VALUE");
  if (option.is_switch()) flag->expected(0, 1)->default_str("true");
  if (option.is_list()) flag->expected(1, -1)->allow_extra_args();
  return flag;
}

bool is_flag(const std::string& word) {
  return word.starts_with("--") && word.size() > 2 && word.find(' ') >= word.find('=');
}

std::string name_in(const std::string& flag) {
  return with_underscores(flag.substr(2, flag.find('=') - 2));
}

// The config comes first, or a list or a switch before it would take it for a value. Other tools have it after
// --config.
void move_config_first(std::vector<std::string>& words) {
  for (auto word = words.begin(); word != words.end(); ++word) {
    const bool is_named = *word == "--config" && word + 1 != words.end();
    if (is_named) word = words.erase(word);
    const bool has_name = word->starts_with("--config=");
    if (has_name) word->erase(0, std::size("--config"));
    const std::string before =
        word != words.begin() && is_flag(word[-1]) && word[-1].find('=') == std::string::npos ? name_in(word[-1]) : "";
    const bool is_value = before == "accelerate_config" || before == "fsdp_config";
    if (is_named || has_name || (!is_flag(*word) && !is_value && (word->ends_with(".yaml") || word->ends_with(".yml"))))
      std::rotate(words.begin(), word, word + 1);
  }
}

// Takes out the flags that are none of Braid's, each with the words up to the next. One given twice has its last value.
std::vector<Entry> take_other_flags(std::vector<std::string>& words, Command command) {
  std::vector<Entry> others;
  for (auto word = words.begin(); word != words.end();) {
    const size_t equals = word->find('=');
    const Option* own = is_flag(*word) ? option_if_any(name_in(*word), command) : nullptr;
    if (!is_flag(*word) || *word == "--help" || own != nullptr) {
      // Its value may look like a flag.
      const bool needs_value = own != nullptr && !own->is_switch() && equals == std::string::npos;
      word += needs_value && word + 1 != words.end() ? 2 : 1;
      continue;
    }
    const auto end =
        std::find_if(word + 1, words.end(), [](const std::string& next) { return is_flag(next) || next == "-h"; });
    std::vector<std::string> values(word + 1, end);
    if (equals != std::string::npos) values.insert(values.begin(), word->substr(equals + 1));
    std::erase_if(others, [&](const Entry& earlier) { return earlier.name == name_in(*word); });
    others.push_back(flag_entry(word->substr(0, equals), values));
    word = words.erase(word, end);
  }
  return others;
}

void refuse_other_flags(const std::vector<Entry>& flags, Settings& settings) {
  for (const Entry& flag : flags) {
    if (settings.command() != kServe || flag.name != "backend") find_option(flag.name, settings.command(), flag.path);
    settings.add_note("Flags: no bearing here, as Braid has one engine: --backend");
  }
}

}  // namespace

std::optional<Settings> parse_arguments(const CommandEntry& entry, std::vector<std::string> words,
                                        const CountRanks& count_ranks) {
  CLI::App app(std::string(entry.summary), fmt::format("braid {}", entry.name));
  app.allow_extras();
  std::string operand;
  const bool takes_file = (entry.command & kTrain) != 0;
  const std::string named_option = entry.command == kDownload ? "model" : entry.command == kRecipes ? "recipe" : "";
  if (takes_file) {
    app.add_option("CONFIG.yaml", operand,
                   entry.command == kInit ? "The file to write; braid.yaml if none"
                                          : "A file of Braid's options, or one of TRL, axolotl or Soup; flags beat it");
    move_config_first(words);
  }
  if (!named_option.empty()) app.add_option("NAME", operand, "The same as --" + named_option);

  std::vector<std::pair<const Option*, CLI::Option*>> flags;
  for (const OptionArea& area : option_table()) {
    for (const Option& option : area.options) {
      if ((option.commands & entry.command) != 0) flags.emplace_back(&option, add_flag(app, option, area.name));
    }
  }

  std::vector<Entry> other_flags = take_other_flags(words, entry.command);
  // CLI11 takes the words in reverse, and knows each flag by its spelling with dashes.
  std::ranges::reverse(words);
  for (std::string& word : words) {
    if (is_flag(word)) std::replace(&word[0], &word[std::min(word.find('='), word.size())], '_', '-');
  }
  try {
    app.parse(words);
  } catch (const CLI::CallForHelp&) {
    fmt::print("{}", app.help());
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    throw InputError("{}", error.what());
  }
  if (!app.remaining().empty())
    throw InputError("unexpected argument '{}'; see braid {} --help", app.remaining()[0], entry.name);

  Settings settings(entry.command);
  if (!operand.empty() && !takes_file)
    settings.set(find_option(named_option, entry.command, "NAME"), {operand}, "NAME");
  for (const auto& [option, flag] : flags) {
    if (flag->count() == 0) continue;
    std::vector<std::string> values = flag->results();
    if (option->is_switch() && values.back().empty()) values = {"true"};
    settings.set(*option, values, option->flag());
  }
  if (takes_file) {
    settings.set_file(operand);
    gather_settings(settings, std::move(other_flags), entry.command == kInit ? "" : operand, count_ranks);
  } else {
    refuse_other_flags(other_flags, settings);
  }
  return settings;
}

}  // namespace braid::cli
