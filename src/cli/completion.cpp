#include "cli/completion.h"

#include <fmt/ranges.h>

namespace braid::cli {
namespace {

// Returns the first clause of a help text, which is all that a menu has room for. It drops the characters that are
// unsafe inside single quotes or zsh's brackets.
std::string brief(std::string_view help) {
  std::string text(help.substr(0, std::min(help.find_first_of(";:", std::size("ZeRO++, lossy:")), help.find(". "))));
  std::erase_if(text, [](char c) { return c == '\'' || c == '[' || c == ']' || c == '\\'; });
  return text;
}

std::string choices_of(const config::Option& option) {
  return option.is_switch() ? "" : fmt::to_string(fmt::join(option.allowed.choices, " "));
}

std::string for_bash(std::span<const CommandEntry> commands) {
  std::vector<std::string_view> names;
  std::string flags;
  for (const CommandEntry& entry : commands) {
    names.push_back(entry.name);
    flags += fmt::format("      {}) words='--help", entry.name);
    for (const config::Option* option : config::options_of(entry.command)) flags += " " + option->flag();
    flags += "' ;;\n";
  }
  std::string values;
  for (const config::Option* option : config::options_of(config::kAnyCommand)) {
    if (!choices_of(*option).empty())
      values += fmt::format("      {}) words='{}' ;;\n", option->flag(), choices_of(*option));
  }
  return fmt::format(R"sh(_braid() {{
  local word=${{COMP_WORDS[COMP_CWORD]}} words=
  if ((COMP_CWORD == 1)); then
    words='{} --help --version'
  elif [[ $word == -* ]]; then
    case ${{COMP_WORDS[1]}} in
{}    esac
  else
    case ${{COMP_WORDS[COMP_CWORD - 1]//_/-}} in
{}    esac
  fi
  COMPREPLY=($(compgen -W "$words" -- "$word"))
}}
complete -o default -F _braid braid
)sh",
                     fmt::join(names, " "), flags, values);
}

std::string for_zsh(std::span<const CommandEntry> commands) {
  std::string names;
  std::string cases;
  for (const CommandEntry& entry : commands) {
    names += fmt::format(" \\\n    '{}[{}]'", entry.name, brief(entry.summary));
    cases += fmt::format("  {}) _arguments '*:file:_files'", entry.name);
    for (const config::Option* option : config::options_of(entry.command)) {
      const std::string choices = choices_of(*option);
      std::string value;
      if (!option->is_switch()) value = choices.empty() ? ":value:_files" : ":value:(" + choices + ")";
      cases += fmt::format(" \\\n    '*{}[{}]{}'", option->flag(), brief(option->help), value);
    }
    cases += " ;;\n";
  }
  return fmt::format(
      "#compdef braid\nif ((CURRENT == 2)); then\n  _values command{}\n  return\nfi\n"
      "shift words\n((CURRENT--))\ncase $words[1] in\n{}esac\n",
      names, cases);
}

std::string for_fish(std::span<const CommandEntry> commands) {
  std::string script;
  for (const CommandEntry& entry : commands) {
    script +=
        fmt::format("complete -c braid -n __fish_use_subcommand -f -a {} -d '{}'\n", entry.name, brief(entry.summary));
    for (const config::Option* option : config::options_of(entry.command)) {
      const std::string choices = choices_of(*option);
      std::string value;
      if (!option->is_switch()) value = choices.empty() ? " -r" : " -x -a '" + choices + "'";
      script += fmt::format("complete -c braid -n '__fish_seen_subcommand_from {}' -l {}{} -d '{}'\n", entry.name,
                            option->flag().substr(2), value, brief(option->help));
    }
  }
  return script;
}

}  // namespace

std::string completion_script(std::string_view shell, std::span<const CommandEntry> commands) {
  if (shell == "bash") return for_bash(commands);
  if (shell == "zsh") return for_zsh(commands);
  return for_fish(commands);
}

}  // namespace braid::cli
