#pragma once

#include <list>
#include <set>

#include "base/error.h"
#include "config/document.h"
#include "config/settings.h"

namespace braid::config {

class Importer;
class Key;

// One row of a tool's table: the action for the keys in `names`, which are separated by spaces and may use * as a
// wildcard.
struct KeyRule {
  std::string_view names;
  std::function<void(const Key&)> apply;
};

// The rules for one tool's config keys. The first rule that matches applies.
struct KeyTable {
  std::string_view tool;
  std::vector<KeyRule> rules;
  bool has_own_options = false;  // a key with no rule may be one of Braid's options, with the same meaning

  KeyTable then(const KeyTable& more) const;
};

struct RankCount {
  int64_t ranks = 1;
  int64_t on_node = 1;
};
using CountRanks = std::function<RankCount(const Settings&)>;

// A config key that is being imported, with the operations that a rule can perform on it.
class Key {
 public:
  Key(Importer& importer, const Entry& entry, const Entry& section)
      : importer_(&importer), entry_(&entry), section_(&section) {}

  Importer& importer() const { return *importer_; }
  const Options& options() const;
  const Entry& entry() const { return *entry_; }

  // Typed accessors. Each throws an InputError for a value of another type.
  const std::string& text() const;
  std::string word() const;  // in lower case
  bool on() const;
  double number() const;
  int64_t count() const;
  std::vector<Key> items() const;  // a single value counts as a list of one
  std::vector<std::string> texts() const;
  const Entry& as_section() const;  // a flag gives a section as JSON

  // Look up a key in the same section, or inside this key. Both return nothing if it is missing or blank.
  std::optional<Key> sibling(std::string_view name) const;
  std::optional<Key> child(std::string_view name) const;
  bool sibling_is_on(std::string_view name) const;

  void set(std::string_view option, const std::string& word) const { set_list(option, {word}); }
  void set_list(std::string_view option, const std::vector<std::string>& words) const;
  void pass_to(std::string_view option) const;
  // Adds a member to the JSON object that other keys have given the option.
  void add_to(std::string_view option, const std::string& member, const Json& value) const;
  void append_to(std::string_view option, const std::string& word) const;
  // Sets the option unless something else does. This takes precedence over a tool's default.
  void imply(std::string_view option, const std::string& word) const;
  // Reports an error if the option ends up with this value.
  void deny(std::string_view option, const std::string& word) const;
  void read_section(const KeyTable& table) const;
  // Runs `step` after all files and the tools' defaults have been applied.
  void defer(std::function<void(const Key&)> step) const;

  // Notes that the key has no effect.
  void ignore(std::string_view reason) const;
  // Warns that Braid behaves differently from the tool.
  void warn(std::string_view how) const;
  template <typename... Args>
  [[noreturn]] void refuse(fmt::format_string<Args...> reason, Args&&... args) const {
    throw InputError("{}: {}", entry_->source(), fmt::format(reason, std::forward<Args>(args)...));
  }

 private:
  Importer* importer_;
  const Entry* entry_;
  const Entry* section_;
};

// Imports files and flags into the settings, highest precedence first, and collects all their errors.
class Importer {
 public:
  // Options that are already set are taken to come from flags.
  Importer(Settings& settings, CountRanks count_ranks);

  Settings& settings() { return settings_; }
  RankCount ranks() const { return count_ranks_(settings_); }

  // Keeps an entry alive as long as the importer, since keys point to it.
  const Entry& keep(Entry entry) { return kept_.emplace_back(std::move(entry)); }
  // Wraps an option that is set as a Key.
  Key key_of(std::string_view option);

  void read(const Entry& section, const KeyTable& table);
  void read(const Entry& entry, const Entry& section, const KeyTable& table);
  // Reads a key of a config in Braid's own format.
  void read_own(const Entry& entry, const Option& option);
  // Runs `work`, and records an InputError that it throws for finish() to report.
  void collect_errors(const std::function<void()>& work);

  // By default a flag overrides a file, and two files must agree. After this call, flags and files must agree too.
  void demand_agreement() { flags_win_ = false; }
  // After this call, a flag that has no effect is ignored and not refused, as it would be by the tool whose keys came
  // with it.
  void ignore_inapplicable_flags() { keeps_inapplicable_flags_ = false; }
  // Whether a flag has set the option, so that this entry of a file cannot.
  bool is_overridden_by_flag(const Entry& entry, std::string_view option) const;
  void unset(std::string_view option);
  void add_defaults(std::string_view tool, std::initializer_list<std::pair<std::string_view, std::string>> values);

  // Applies defaults and deferred steps. Then throws all errors together, or adds the notes to the settings.
  void finish();

 private:
  friend class Key;

  struct Fallback {
    std::string_view option;
    std::string words;
    std::string source;
  };

  const Option& option_named(std::string_view name) const { return find_option(name, kTrain, name); }
  void set(const Entry& entry, const Option& option, const std::vector<std::string>& words, const std::string& source);
  void apply_fallbacks(const std::vector<Fallback>& fallbacks);
  void drop_inapplicable_options();
  void write_notes();

  Settings& settings_;
  CountRanks count_ranks_;
  bool flags_win_ = true;
  bool keeps_inapplicable_flags_ = true;
  std::list<Entry> kept_;
  std::set<std::string, std::less<>> flagged_;
  std::map<std::string_view, const Entry*> imported_;  // null for a default
  std::vector<Fallback> implied_;
  std::vector<Fallback> defaults_;
  std::list<std::function<void()>> deferred_;
  std::vector<std::string> errors_;
  std::vector<const Entry*> unreported_;
  std::vector<std::pair<const Entry*, std::string>> ignored_;  // each with its reason
};

}  // namespace braid::config
