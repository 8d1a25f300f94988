#include "config/yaml.h"

#include <algorithm>

#include "base/json.h"
#include "config/document.h"

namespace braid::config {
namespace {

// JSON is valid YAML, but PyYAML reads 1e-05 as a string, so this writes 1.0e-05.
std::string yaml_line(const Option& option, const Json& value) {
  std::string text = to_line(value);
  if (value.is_number_float() && text.find('.') == std::string::npos) text.insert(text.find('e'), ".0");
  return fmt::format("{}: {}", option.name, text);
}

std::vector<const Option*> options_of_config() {
  std::vector<const Option*> options;
  for (const OptionArea& area : option_table()) {
    for (const Option& option : area.options) {
      if ((option.commands & kTrain) != 0 && area.name != kOtherToolsArea) options.push_back(&option);
    }
  }
  return options;
}

}  // namespace

void fill_from_yaml(const std::string& text, const std::string& name, Settings& settings) {
  const Settings earlier = settings;
  for (const Entry& entry : parse_document(text, name).items) {
    const Option& option = find_option(entry.name, settings.command(), entry.source());
    if (!earlier.is_set(option.name) && !earlier.has_equivalent_set(option.name))
      settings.set(option, entry.words_for(option, entry.place), entry.place);
  }
}

std::string to_yaml(const Settings& settings) {
  std::string text;
  for (const Option* option : options_of_config()) {
    if (!settings.is_set(option->name)) continue;
    const Json value = option_value(settings.options(), *option);
    // An unset value is written as auto, since a blank would let a recipe's value apply again.
    text += fmt::format("{}# {}\n{}\n", text.empty() ? "" : "\n", option->help,
                        yaml_line(*option, value.is_null() ? "auto" : value));
  }
  return text;
}

std::string with_sources(const Settings& settings, const Options& resolved) {
  std::string text;
  for (const Option* option : options_of_config()) {
    const Json value = option_value(resolved, *option);
    const auto found = settings.sources().find(option->name);
    const bool is_set = found != settings.sources().end();
    if (!is_set && value.empty()) continue;
    std::string source = is_set ? found->second : "default";
    std::ranges::replace_if(source, [](unsigned char c) { return c < ' '; }, ' ');
    text += fmt::format("{}  # {}\n", yaml_line(*option, value.is_null() ? "auto" : value), source);
  }
  return text;
}

}  // namespace braid::config
