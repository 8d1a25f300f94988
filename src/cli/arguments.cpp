#include "cli/arguments.h"

#include <CLI/CLI.hpp>

#include "config/reference.h"

namespace braid::cli {
namespace {

constexpr std::string_view kTrainExamples = R"(

Examples:
  braid train --model HuggingFaceTB/SmolLM2-135M-Instruct --data chats.jsonl --lora-r 16 --output-dir out
  braid train --model MODEL --data tickets.csv --columns '{"body": "question", "team": "answer"}' \
      --val-split 0.1 --eval-on-start --output-dir out
  braid train --model MODEL --task grpo --data sums.jsonl --reward numeric --lora-r 16 --output-dir out
  braid train config.yaml --learning-rate 1e-4

The same command resumes a run that was stopped, and with more epochs it extends one that has finished.)";

constexpr std::string_view kCommonGroup = "Most runs need only these";
constexpr std::array kCommonOptions{"model",         "data",
                                    "output_dir",    "task",
                                    "recipe",        "columns",
                                    "system_prompt", "max_length",
                                    "lora_r",        "quantize",
                                    "learning_rate", "num_train_epochs",
                                    "max_steps",     "global_batch_size",
                                    "val_split",     "eval_data",
                                    "eval_on_start", "reward",
                                    "gpus",          "overwrite_output_dir"};

CLI::Option* add_flag(CLI::App& app, const config::Option& option, std::string_view area) {
  CLI::Option* flag = app.add_option(option.flag())->description(config::describe(option))->group(std::string(area));
  flag->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)->option_text(option.is_switch() ? " " : "VALUE");
  if (option.is_switch()) flag->expected(0, 1)->default_str("true");
  if (option.is_list()) flag->expected(1, -1)->allow_extra_args();
  return flag;
}

bool is_flag(const std::string& word) {
  return word.starts_with("--") && word.size() > 2 && word.find(' ') >= word.find('=');
}

std::string flag_name(const std::string& flag) {
  return config::with_underscores(flag.substr(2, flag.find('=') - 2));
}

struct ClassifiedArguments {
  std::vector<std::string> configs;
  std::vector<std::string> own;            // Braid's own arguments, with flags spelt with dashes for CLI11
  std::vector<config::Entry> other_flags;  // flags that are not options of this command
  // The values of the lists that hold text. CLI11 would read one in brackets, such as [PAD], as a list of its own.
  std::map<const config::Option*, std::vector<std::string>> texts;
};

// Takes config files and other tools' flags out before CLI11 parses the rest. A config file may come anywhere, but
// CLI11 would take it for the value of a list or a switch before it. Other tools put it after --config.
ClassifiedArguments classify_arguments(const std::vector<std::string>& words, config::Command command) {
  const auto is_config = [&](const std::string& word) {
    return (command & config::kTrain) != 0 && !is_flag(word) && (word.ends_with(".yaml") || word.ends_with(".yml"));
  };
  ClassifiedArguments classified;
  for (auto word = words.begin(); word != words.end();) {
    const std::string text = *word == "-c" ? "--config" : *word;
    ++word;
    if (!is_flag(text) || text == "--help") {
      if (is_config(text)) {
        classified.configs.push_back(text);
      } else {
        classified.own.push_back(text);
      }
      continue;
    }
    const size_t equals = text.find('=');
    const std::string name = flag_name(text);
    std::vector<std::string> values;
    if (equals != std::string::npos) values.push_back(text.substr(equals + 1));
    const config::Option* own = config::option_if_any(name, command);
    const bool needs_value = own != nullptr ? !own->is_switch() : name == "config" || name == "fsdp_config";
    if (needs_value && values.empty() && word != words.end()) values.push_back(*word++);
    const auto take_further_values = [&] {
      while (word != words.end() && !is_flag(*word) && *word != "-h" && *word != "-c" && !is_config(*word))
        values.push_back(*word++);
    };
    if (own != nullptr && own->allowed.verbatim && !values.empty()) {
      take_further_values();
      std::ranges::move(values, std::back_inserter(classified.texts[own]));
    } else if (own != nullptr) {
      classified.own.push_back(own->flag() + (equals == std::string::npos ? "" : text.substr(equals)));
      if (equals == std::string::npos) std::ranges::move(values, std::back_inserter(classified.own));
    } else if (name == "config" && (command & config::kTrain) != 0) {
      std::ranges::move(values, std::back_inserter(classified.configs));
    } else {
      take_further_values();
      std::erase_if(classified.other_flags, [&](const config::Entry& earlier) { return earlier.name == name; });
      classified.other_flags.push_back(config::flag_entry(text.substr(0, equals), values));
    }
  }
  return classified;
}

void refuse_other_flags(const std::vector<config::Entry>& flags, config::Settings& settings) {
  for (const config::Entry& flag : flags) {
    if (settings.command() != config::kServe || flag.name != "backend")
      config::find_option(flag.name, settings.command(), flag.path);
    settings.add_note("Flags: ignored, because Braid has one engine: --backend");
  }
}

}  // namespace

std::optional<config::Settings> parse_arguments(const CommandEntry& entry, const std::vector<std::string>& words,
                                                const config::CountRanks& count_ranks) {
  const bool is_train = entry.name == "train";
  CLI::App app(is_train ? "" : std::string(entry.summary), fmt::format("braid {}", entry.name));
  app.allow_extras();
  std::string config;
  const bool takes_file = (entry.command & config::kTrain) != 0;
  std::vector<std::string> operands;
  const config::Option* operand_option = config::option_if_any(entry.operand, entry.command);
  if (takes_file) {
    app.add_option("CONFIG.yaml", config,
                   entry.command == config::kInit
                       ? "The file to write; braid.yaml if none"
                       : "A file of Braid's options, or one of TRL, axolotl or Soup; flags beat it");
  }
  if (operand_option != nullptr) {
    app.add_option(operand_option->is_list() ? "NAMES" : "NAME", operands, "The same as " + operand_option->flag())
        ->expected(1, operand_option->is_list() ? -1 : 1);
  }

  std::vector<std::pair<const config::Option*, CLI::Option*>> flags;
  const std::span<const char* const> common(kCommonOptions.data(), is_train ? kCommonOptions.size() : 0);
  for (const char* name : common) {
    const config::Option& option = config::find_option(name, entry.command, name);
    flags.emplace_back(&option, add_flag(app, option, kCommonGroup));
  }
  for (const config::OptionArea& area : config::option_table()) {
    for (const config::Option& option : area.options) {
      if ((option.commands & entry.command) != 0 && std::ranges::count(common, option.name) == 0)
        flags.emplace_back(&option, add_flag(app, option, area.name));
    }
  }

  auto [configs, own, other_flags, texts] = classify_arguments(words, entry.command);
  // CLI11 takes the words in reverse.
  std::vector<std::string> reversed(own.rbegin(), own.rend());
  reversed.insert(reversed.end(), configs.rbegin(), configs.rend());
  try {
    app.parse(reversed);
  } catch (const CLI::CallForHelp&) {
    // CLI11 would wrap the examples' lines.
    if (is_train) fmt::print("{}{}\n", entry.summary, kTrainExamples);
    fmt::print("{}", app.help());
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    throw InputError("{}", error.what());
  }
  if (!app.remaining().empty())
    throw InputError("unexpected argument '{}'; see braid {} --help", app.remaining()[0], entry.name);

  config::Settings settings(entry.command);
  if (!operands.empty()) settings.set(*operand_option, operands, "NAME");
  for (const auto& [option, values] : texts) settings.set(*option, values, option->flag());
  for (const auto& [option, flag] : flags) {
    if (flag->count() == 0) continue;
    if (settings.is_set(option->name))
      throw InputError("{} and '{}' say the same thing; give one", option->flag(), operands[0]);
    std::vector<std::string> values = flag->results();
    if (option->is_switch() && values.back().empty()) values = {"true"};
    // In transformers, max_steps -1 means no limit.
    if (option->name == "max_steps" && values.back() == "-1") values = {"auto"};
    settings.set(*option, values, option->flag());
  }
  if (takes_file) {
    settings.set_file(config);
    config::gather_settings(settings, std::move(other_flags), entry.command == config::kInit ? "" : config,
                            count_ranks);
  } else {
    refuse_other_flags(other_flags, settings);
  }
  return settings;
}

}  // namespace braid::cli
