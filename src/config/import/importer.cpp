#include "config/import/importer.h"

#include <fmt/ranges.h>
#include <fnmatch.h>

#include "base/json.h"
#include "base/suggest.h"
#include "config/sharing_options.h"
#include "config/tasks.h"
#include "config/words.h"

namespace braid::config {
namespace {

const KeyRule* rule_for(const std::string& name, const KeyTable& table) {
  const auto found = std::ranges::find_if(table.rules, [&](const KeyRule& rule) {
    return std::ranges::any_of(split_words(rule.names), [&](const std::string& pattern) {
      return fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
    });
  });
  return found == table.rules.end() ? nullptr : &*found;
}

std::string suggested_key(const std::string& name, const KeyTable& table) {
  std::vector<std::string> names = table.has_own_options ? option_names(kTrain) : std::vector<std::string>();
  for (const KeyRule& rule : table.rules) std::ranges::move(split_words(rule.names), std::back_inserter(names));
  return suggestion(name.substr(0, 200), names);
}

// Options that have no effect when `condition` holds. Braid refuses them then, but other tools ignore them.
struct InapplicableOptions {
  std::string_view names;
  bool (*condition)(const Options&);
  std::string_view reason;
};

constexpr std::array kInapplicableOptions{
    InapplicableOptions{
        "lora_alpha lora_dropout lora_target_modules lora_target_parameters modules_to_save use_rslora use_dora",
        [](const Options& options) { return options.lora_r == 0; }, "no adapter is asked for"},
    InapplicableOptions{"lora_dropout", [](const Options& options) { return options.task == "dpo"; },
                        "DPO runs with no dropout"},
    InapplicableOptions{"lora_dropout", [](const Options& options) { return options.task == "kto"; },
                        "KTO runs with no dropout"},
    InapplicableOptions{"eval_steps",
                        [](const Options& options) { return options.eval_data.empty() && options.val_split == 0; },
                        "nothing is evaluated"},
    InapplicableOptions{"warmup_steps warmup_ratio",
                        [](const Options& options) { return options.lr_scheduler_type == "constant"; },
                        "a constant learning rate has no warm-up"},
    InapplicableOptions{"num_train_epochs", [](const Options& options) { return options.max_steps.has_value(); },
                        "max_steps replaces it"},
    InapplicableOptions{"row_shapes", [](const Options& options) { return task_of(options).rows != RowKind::answer; },
                        "Braid tells the parts of pairs and prompts by their fields"},
    InapplicableOptions{"completion_only_loss", [](const Options& options) { return options.train_on != "all"; },
                        "only answers are trained"},
    InapplicableOptions{"run_name", [](const Options& options) { return trackers_of(options).empty(); },
                        "report_to names no tracker"},
    InapplicableOptions{"hub_model_id hub_private_repo", [](const Options& options) { return !options.push_to_hub; },
                        "nothing is uploaded"},
};

std::string file_of(const Entry& entry) {
  return entry.is_flag() ? "Flags" : entry.place.substr(0, entry.place.rfind(':'));
}

}  // namespace

KeyTable KeyTable::then(const KeyTable& more) const {
  KeyTable both = *this;
  both.rules.insert(both.rules.end(), more.rules.begin(), more.rules.end());
  return both;
}

Importer::Importer(Settings& settings, CountRanks count_ranks)
    : settings_(settings), count_ranks_(std::move(count_ranks)) {
  for (const auto& [name, source] : settings.sources()) flagged_.insert(name);
}

Key Importer::key_of(std::string_view option) {
  const std::string& source = settings_.sources().find(option)->second;
  const auto imported = imported_.find(option);
  Entry entry{std::string(option), std::string(option), source, Entry::Kind::word,
              option_value(settings_.options(), option_named(option))};
  if (imported != imported_.end()) entry.place = imported->second->place;
  if (flagged_.contains(option)) entry = flag_entry(source, {entry.word});
  const Entry& kept = keep(std::move(entry));
  return {*this, kept, kept};
}

void Importer::collect_errors(const std::function<void()>& work) {
  try {
    work();
  } catch (const InputError& error) {
    if (std::ranges::count(errors_, error.what()) == 0) errors_.emplace_back(error.what());
  }
}

void Importer::read(const Entry& section, const KeyTable& table) {
  for (const Entry& entry : section.items) read(entry, section, table);
}

void Importer::read(const Entry& entry, const Entry& section, const KeyTable& table) {
  collect_errors([&] {
    const Key key(*this, entry, section);
    const std::string name = with_underscores(entry.name);
    const KeyRule* rule = rule_for(name, table);
    const Option* own = table.has_own_options ? option_if_any(name, kTrain) : nullptr;
    if (rule == nullptr && own == nullptr) {
      if (entry.is_flag() || table.tool == "Braid") find_option(name, settings_.command(), entry.source());
      if (entry.is_blank()) return key.ignore("it is blank");
      key.refuse("Braid knows no such key of {}, so it cannot tell what that would change{}", table.tool,
                 suggested_key(name, table));
    }
    if (entry.is_blank()) return;
    unreported_.push_back(&entry);
    const size_t before = unreported_.size();
    if (rule != nullptr) {
      rule->apply(key);
    } else {
      key.pass_to(own->name);
    }
    // A section needs no note of its own, since its keys are reported.
    if (unreported_.size() > before) std::erase(unreported_, &entry);
  });
}

void Importer::read_own(const Entry& entry, const Option& option) {
  collect_errors([&] {
    const std::vector<std::string> words = entry.words_for(option, entry.place);
    if (!words.empty()) set(entry, option, words, entry.place);
  });
}

bool Importer::is_overridden_by_flag(const Entry& entry, std::string_view option) const {
  return flags_win_ && !entry.is_flag() && flagged_.contains(option);
}

void Importer::set(const Entry& entry, const Option& option, const std::vector<std::string>& words,
                   const std::string& source) {
  Options wanted;
  set_option(wanted, option, words, source);
  if (!settings_.is_set(option.name)) {
    settings_.set(option, words, source);
    if (entry.is_flag()) flagged_.emplace(option.name);
    return;
  }
  const Json held = option_value(settings_.options(), option);
  if (held == option_value(wanted, option) || is_overridden_by_flag(entry, option.name)) return;
  throw InputError("{}: makes {} {}, but {} makes it {}", source, option.name, excerpt(option_value(wanted, option)),
                   settings_.sources().find(option.name)->second, excerpt(held));
}

void Importer::unset(std::string_view option) {
  settings_.unset(option_named(option));
  flagged_.erase(std::string(option));
  imported_.erase(option);
}

void Importer::add_defaults(std::string_view tool,
                            std::initializer_list<std::pair<std::string_view, std::string>> values) {
  for (const auto& [name, words] : values)
    defaults_.push_back({option_named(name).name, words, fmt::format("{}'s default", tool)});
}

void Importer::apply_fallbacks(const std::vector<Fallback>& fallbacks) {
  for (const auto& [name, words, source] : fallbacks) {
    if (settings_.is_set(name) || settings_.has_equivalent_set(name)) continue;
    const Option& option = option_named(name);
    collect_errors([&] { settings_.set(option, option.is_list() ? split_words(words) : std::vector{words}, source); });
    imported_[name] = nullptr;
  }
}

void Importer::drop_inapplicable_options() {
  for (const auto& [names, condition, reason] : kInapplicableOptions) {
    for (const std::string& name : split_words(names)) {
      const auto found = imported_.find(name);
      const bool is_imported = found != imported_.end();
      if ((!is_imported && (keeps_inapplicable_flags_ || !flagged_.contains(name))) || !condition(settings_.options()))
        continue;
      const Entry* entry = is_imported ? found->second : &keep(flag_entry(option_named(name).flag(), {}));
      if (entry != nullptr) ignored_.emplace_back(entry, reason);
      unset(name);
    }
  }
}

void Importer::finish() {
  apply_fallbacks(implied_);
  apply_fallbacks(defaults_);
  for (const auto& step : deferred_) collect_errors(step);
  drop_inapplicable_options();
  if (!errors_.empty()) throw InputError("{}", fmt::join(errors_, "\n       "));
  write_notes();
}

// Writes the notes, so that every key that was read is either the source of a value or mentioned in a note.
void Importer::write_notes() {
  std::map<std::string, std::vector<std::string>> defaults;
  for (const auto& [name, source] : settings_.sources()) {
    std::erase_if(unreported_, [&](const Entry* entry) { return entry->source() == source; });
    if (source.ends_with("'s default"))
      defaults[source].push_back(name + " " + excerpt(option_value(settings_.options(), option_named(name))));
  }
  for (const auto& [source, values] : defaults)
    settings_.add_note(fmt::format("By {}: {}.", source, fmt::join(values, ", ")));

  std::map<std::string, std::vector<std::string>> keys;
  for (const auto& [entry, reason] : ignored_) {
    keys[fmt::format("{}: ignored, because {}", file_of(*entry), reason)].push_back(entry->path);
    std::erase(unreported_, entry);
  }
  for (const Entry* entry : unreported_)
    keys[file_of(*entry) + ": read as part of other settings, or overridden by flags"].push_back(entry->path);
  for (const auto& [verdict, names] : keys) settings_.add_note(fmt::format("{}: {}", verdict, fmt::join(names, ", ")));
}

}  // namespace braid::config
