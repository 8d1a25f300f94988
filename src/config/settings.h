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
  // Whether another option that is set, and that `counts`, says the same thing: warmup_steps for warmup_ratio.
  bool is_said_otherwise(std::string_view name, const std::function<bool(std::string_view)>& counts = {}) const;
  const std::map<std::string, std::string, std::less<>>& sources() const { return sources_; }

  // The YAML file, if there is one.
  const Path& file() const { return file_; }
  void set_file(Path file) { file_ = std::move(file); }

  // What the user should know of how another tool's keys were read.
  const std::vector<std::string>& notes() const { return notes_; }
  void add_note(std::string note) { notes_.push_back(std::move(note)); }

  // An InputError unless the user set it.
  void require(std::string_view name) const;

 private:
  Command command_;
  Options options_;
  Path file_;
  std::vector<std::string> notes_;
  std::map<std::string, std::string, std::less<>> sources_;
};

// No shell has seen a path in a YAML file, or after an equals sign.
std::string with_home(const std::string& path);

// The numbers of the list `name`, in which a word may hold several with commas: one for each of `count` things.
std::vector<double> weights_for(const std::vector<std::string>& words, std::string_view name, size_t count,
                                std::string_view thing);

// As Settings::set, with no record of the source.
void set_option(Options& options, const Option& option, const std::vector<std::string>& words,
                const std::string& source);

Json option_value(const Options& options, const Option& option);
// Its inverse, for an option that is no list. If `recorded` has no value for it, it stays as it is.
void restore_option(Options& options, const Option& option, const Json& recorded);

// Every option that `command` has, by name.
Json options_to_json(const Options& options, Command command);

}  // namespace braid::config
