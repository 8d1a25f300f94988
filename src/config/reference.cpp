#include "config/reference.h"

#include <array>

#include <fmt/ranges.h>

#include "base/json.h"
#include "config/settings.h"

namespace braid::config {
namespace {

constexpr std::string_view kIntroduction = R"(# Options

`braid options` prints this page from the table in `src/config/option_table.cpp`.

- `--max-length`, `--max_length` and the YAML key `max_length` are the same. Flags beat the file, and a flag given
  twice takes its last value, unless it is a list.
- A blank YAML value is unset. So is `auto` for a number or a switch that has no fixed default.
- The [planner](planning.md) fills in the Layout options that are unset or `auto`.
- `plan`, `config`, `init` and `sweep` take every option that `train` does, and [other tools' flags](other-tools.md).
- A size has a unit, as in `3GiB` or `500MB`. `K`, `M`, `G` and `T` alone are powers of 1,024.
- A time is in seconds, or as in `45m`, `1.5h`, `2d` or `HH:MM:SS`.
- A JSON object is written out, or given as the name of a `.json` file.
- A switch takes `true` or `false`, or stands alone.
- A list takes several words, or the flag several times. Module names may also be separated by commas.
- Paths are relative to the current folder, in a YAML file too, and may start with `~/`.
)";

std::string command_names(unsigned commands) {
  constexpr std::array kNames{"train",  "eval",       "generate", "data",   "merge", "download", "doctor",
                              "plan",   "measure",    "recipes",  "export", "chat",  "serve",    "config",
                              "report", "completion", "init",     "upload", "sweep"};
  std::vector<std::string_view> names;
  for (size_t bit = 0; bit < kNames.size(); ++bit) {
    if ((commands >> bit & 1) != 0) names.emplace_back(kNames[bit]);
  }
  return fmt::format("{}", fmt::join(names, ", "));
}

}  // namespace

std::string describe(const Option& option) {
  std::string text = fmt::format("{}.", option.help);
  if (option.allowed.choices.size() > 1) text += fmt::format(" One of {}.", fmt::join(option.allowed.choices, ", "));
  const Json value = option_value(Options{}, option);
  if (!value.empty()) text += fmt::format(" Default: {}.", value.is_string() ? value.get<std::string>() : value.dump());
  return text;
}

std::string reference_page() {
  std::string page(kIntroduction);
  for (const OptionArea& area : option_table()) {
    page += fmt::format("\n## {}\n\n| Option | Commands | Meaning |\n|---|---|---|\n", area.name);
    for (const Option& option : area.options) {
      page += fmt::format("| `{}` | {} | {} |\n", option.name, command_names(option.commands), describe(option));
    }
  }
  return page;
}

}  // namespace braid::config
