#pragma once

#include <functional>
#include <map>

#include "base/files.h"
#include "base/json_fwd.h"
#include "config/option_table.h"

namespace braid::config {

// The options of one command, and where the user set each.
class Settings {
 public:
  explicit Settings(Command command) : command_(command) {}

  Command command() const { return command_; }
  const Options& options() const { return options_; }

  // `words` has one element unless the option is a list. A later call replaces an earlier one.
  void set(const Option& option, const std::vector<std::string>& words, const std::string& source);
  void unset(const Option& option);

  bool is_set(std::string_view name) const { return sources_.contains(name); }
  // Whether an equivalent option is set, such as warmup_steps for warmup_ratio. If `counts` is given, only the options
  // that it accepts are considered.
  bool has_equivalent_set(std::string_view name, const std::function<bool(std::string_view)>& counts = {}) const;
  const std::map<std::string, std::string, std::less<>>& sources() const { return sources_; }

  // The YAML file, if there is one.
  const Path& file() const { return file_; }
  void set_file(Path file) { file_ = std::move(file); }

  // Notes for the user on how another tool's keys were interpreted.
  const std::vector<std::string>& notes() const { return notes_; }
  void add_note(std::string note) { notes_.push_back(std::move(note)); }

  // Throws an InputError unless the user set the option.
  void require(std::string_view name) const;

 private:
  Command command_;
  Options options_;
  Path file_;
  std::vector<std::string> notes_;
  std::map<std::string, std::string, std::less<>> sources_;
};

// Refuses top_k, top_p and min_p at temperature 0, where they have no effect.
void check_sampling_settings(const Settings& settings);

// Parses the list option `name` as one weight for each of `count` things. A word may hold several numbers, separated by
// commas. With no words, every weight is 1.
std::vector<double> weights_for(const std::vector<std::string>& words, std::string_view name, size_t count,
                                std::string_view thing);

// Like Settings::set, but does not record the source.
void set_option(Options& options, const Option& option, const std::vector<std::string>& words,
                const std::string& source);

Json option_value(const Options& options, const Option& option);
// The inverse of option_value, for an option that is not a list. The option is unchanged if `recorded` has no value for
// it.
void restore_option(Options& options, const Option& option, const Json& recorded);

// Returns the value of every option that `command` has, keyed by name.
Json options_to_json(const Options& options, Command command);

}  // namespace braid::config
