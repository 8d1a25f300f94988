#pragma once

#include <list>
#include <set>

#include "base/error.h"
#include "config/document.h"
#include "config/settings.h"

namespace braid::config {

class Importer;
class Key;

// One row of a tool's table: what is done about the keys that `names` lists, between spaces and with * for anything.
struct KeyRule {
  std::string_view names;
  std::function<void(const Key&)> apply;
};

// The first rule that matches is taken.
struct KeyTable {
  std::string_view tool;
  std::vector<KeyRule> rules;
  bool has_own_options = false;  // other keys may be Braid's, with the same meaning

  KeyTable then(const KeyTable& more) const;
};

struct RankCount {
  int64_t ranks = 1;
  int64_t on_node = 1;
};
using CountRanks = std::function<RankCount(const Settings&)>;

// A key that is being read, and all that a rule can do about it.
class Key {
 public:
  Key(Importer& importer, const Entry& entry, const Entry& section)
      : importer_(&importer), entry_(&entry), section_(&section) {}

  Importer& importer() const { return *importer_; }
  const Options& options() const;
  const Entry& entry() const { return *entry_; }

  // Each refuses a value of another type.
  const std::string& text() const;
  std::string word() const;  // in lower case
  bool on() const;
  double number() const;
  int64_t count() const;
  std::vector<Key> items() const;  // one value is a list of one
  std::vector<std::string> texts() const;
  const Entry& as_section() const;  // which a flag gives as JSON

  // Nothing for a key that is missing or blank.
  std::optional<Key> beside(std::string_view name) const;
  std::optional<Key> inside(std::string_view name) const;
  bool has_on_beside(std::string_view name) const;

  void set(std::string_view option, const std::string& word) const { set_list(option, {word}); }
  void set_list(std::string_view option, const std::vector<std::string>& words) const;
  void pass_to(std::string_view option) const;
  // To the JSON object that the option has from other keys.
  void add_to(std::string_view option, const std::string& member, const Json& value) const;
  void append_to(std::string_view option, const std::string& word) const;
  // Unless something else sets it. This beats a tool's default.
  void imply(std::string_view option, const std::string& word) const;
  // The option may have any value but this.
  void deny(std::string_view option, const std::string& word) const;
  void read_section(const KeyTable& table) const;
  // Once all files, and the tools' defaults, are in.
  void later(std::function<void(const Key&)> step) const;

  void no_bearing(std::string_view reason) const;
  void differs(std::string_view how) const;
  template <typename... Args>
  [[noreturn]] void refuse(fmt::format_string<Args...> reason, Args&&... args) const {
    throw InputError("{}: {}", entry_->source(), fmt::format(reason, std::forward<Args>(args)...));
  }

 private:
  Importer* importer_;
  const Entry* entry_;
  const Entry* section_;
};

// Brings files and flags into the settings, the strongest first, and gathers all that is wrong with them.
class Importer {
 public:
  // What is set already came from flags.
  Importer(Settings& settings, CountRanks count_ranks);

  Settings& settings() { return settings_; }
  RankCount ranks() const { return count_ranks_(settings_); }

  // Keys refer to it until the end.
  const Entry& keep(Entry entry) { return kept_.emplace_back(std::move(entry)); }
  // An option that is set, as a key of its own.
  Key key_of(std::string_view option);

  void read(const Entry& section, const KeyTable& table);
  void read(const Entry& entry, const Entry& section, const KeyTable& table);
  // A key of a file of Braid's.
  void read_own(const Entry& entry, const Option& option);
  // What `work` throws is one more problem.
  void attempt(const std::function<void()>& work);

  // As a rule, a flag beats a file, and two files must agree. From now on, flags must too.
  void demand_agreement() { flags_win_ = false; }
  // Flags that came with another tool's keys may be idle too.
  void pass_over_idle_flags() { spares_flags_ = false; }
  // Whether a flag has set the option, so that this key cannot.
  bool gives_way(const Entry& entry, std::string_view option) const;
  void unset(std::string_view option);
  void by_default(std::string_view tool, std::initializer_list<std::pair<std::string_view, std::string>> values);

  // Throws the problems together, or leaves the notes in the settings.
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
  void drop_idle_options();
  void write_notes();

  Settings& settings_;
  CountRanks count_ranks_;
  bool flags_win_ = true;
  bool spares_flags_ = true;
  std::list<Entry> kept_;
  std::set<std::string, std::less<>> flagged_;
  std::map<std::string_view, const Entry*> imported_;  // null for a default
  std::vector<Fallback> implied_;
  std::vector<Fallback> defaults_;
  std::list<std::function<void()>> later_;
  std::vector<std::string> problems_;
  std::vector<const Entry*> unreported_;
  std::vector<std::pair<const Entry*, std::string>> idle_;  // each with its reason
};

}  // namespace braid::config
